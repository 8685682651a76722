"""Files that carry their own checksum, so that damage is refused rather than read."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.files import replacing, require_format

SWEEP_FORMAT = 2
# A piece is written with this as an attribute, and its checksum then takes the place of the zeros.
BLANK_SEAL = "sha256 of this file: " + "0" * 64
_SEAL = re.compile(rb"(?<=sha256 of this file: )[0-9a-f]{64}")


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def with_seal(content: bytes, folder: Path) -> bytes:
    """The checksum covers the folder's name too, so that the piece fits nowhere else."""
    blank = _SEAL.sub(b"0" * 64, content)
    # HDF5 sets byte 20 while a program has the file open for writing.
    return _SEAL.sub(checksum(folder.name.encode() + blank[:20] + blank[21:]).encode(), content)


def is_sealed(content: bytes, folder: Path) -> bool:
    return bool(_SEAL.search(content)) and with_seal(content, folder) == content


def write_json(path: Path, record: dict[str, Any]) -> None:
    record = {"tsmdp_sweep_format": SWEEP_FORMAT} | record
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(record | {"sha256": checksum(json.dumps(record).encode())}), "utf-8")


def read_json(path: Path, **kinds: type) -> dict[str, Any]:
    """A record that has these keys, of these types."""
    try:
        record = dict(json.loads(path.read_text(encoding="utf-8")))
    except OSError as error:
        raise TSMDPError(f"{path} cannot be read: {error.strerror}") from None
    except (TypeError, ValueError) as error:
        raise TSMDPError(f"{path} is damaged: {error}") from None
    version = record.setdefault("tsmdp_sweep_format", 1)
    require_format(path, version, SWEEP_FORMAT)
    for key, kind in kinds.items():
        if not isinstance(record.get(key), kind):
            raise TSMDPError(f"{path} is damaged, or is not a sweep's: it lacks {key!r}")
    stated = record.pop("sha256", None)
    if (version > 1 or stated) and stated != checksum(json.dumps(record).encode()):
        raise TSMDPError(f"{path} is damaged: its checksum does not match")
    return record
