"""Adding a field to a released named tuple, without breaking programs that unpack it."""

from typing import Any, ClassVar, Self

import jax


class Extended:
    """Mix it in before the named tuple. The fields in `extras` are keywords and attributes, and default to None."""

    extras: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_with_keys(
            cls,
            lambda record: ([(jax.tree_util.GetAttrKey(k), v) for k, v in record.as_dict().items()], None),
            lambda _, values: cls(**dict(zip((*cls._fields, *cls.extras), values, strict=True))),  # type: ignore[attr-defined]
        )

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        extras = {name: keywords.pop(name, None) for name in cls.extras}
        record = super().__new__(cls, *arguments, **keywords)
        vars(record).update(extras)
        return record

    def as_dict(self) -> dict[str, Any]:
        return self._asdict() | {name: getattr(self, name) for name in self.extras}  # type: ignore[attr-defined]

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**self.as_dict() | changes)
