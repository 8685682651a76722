"""Sphinx's settings. The source folder is the project's root, so that links work on the site as they do in a clone."""

from tsmdp_ppl import __version__ as release

project = "tsmdp_ppl"
html_title = f"{project} {release}"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "docs/index"
include_patterns = ["docs/*.md", "notebooks/*.ipynb", "CHANGELOG.md", "CONTRIBUTING.md"]
exclude_patterns = [".*", "build", "runs"]
myst_heading_anchors = 3
nb_execution_mode = "off"  # the tests run them
default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
add_module_names = False
napoleon_use_ivar = True
html_theme = "furo"
html_show_copyright = False
html_copy_source = False
