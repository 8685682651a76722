"""List the built-in models, with their options and latent sites."""

import argparse
import inspect

from tsmdp_ppl import models
from tsmdp_ppl._cli import arguments as shared
from tsmdp_ppl._cli.output import print_json


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_json(parser)


def execute(arguments: argparse.Namespace) -> None:
    listed = {}
    for name in models.__all__:
        factory = getattr(models, name)
        options = {key: option.default for key, option in inspect.signature(factory).parameters.items()}
        listed[name] = {
            "about": factory.__doc__.splitlines()[0],
            "options": options,
            "sites": factory().sites,
        }
    if arguments.json:
        print_json(listed)
        return
    for name, entry in listed.items():
        print(f"{name}({', '.join(f'{key}={value}' for key, value in entry['options'].items())})")
        print(f"    {entry['about']}")
        print(
            f"    sites: {', '.join(site + str(list(shape) or '') for site, shape in entry['sites'].items())}"
        )
