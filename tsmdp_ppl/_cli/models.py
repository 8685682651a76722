"""List the built-in models, with their options and latent sites."""

import argparse
import inspect

from tsmdp_ppl import models
from tsmdp_ppl._cli import arguments as shared
from tsmdp_ppl._cli.printing import print_json


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_json(parser)


def execute(arguments: argparse.Namespace) -> None:
    listed = {}
    for name in models.__all__:
        factory = getattr(models, name)
        parameters = inspect.signature(factory).parameters.values()
        options = {
            option.name: None if option.default is option.empty else option.default for option in parameters
        }
        # The sites of a model with a required option depend on that option.
        sites = {} if None in options.values() else factory().sites
        listed[name] = {"about": factory.__doc__.splitlines()[0], "options": options, "sites": sites}
    if arguments.json:
        print_json(listed)
        return
    for name, entry in listed.items():
        shown = (key if value is None else f"{key}={value}" for key, value in entry["options"].items())
        print(f"{name}({', '.join(shown)})\n    {entry['about']}")
        if entry["sites"]:
            print(
                f"    sites: {', '.join(site + str(list(shape) or '') for site, shape in entry['sites'].items())}"
            )
