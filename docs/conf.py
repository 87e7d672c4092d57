"""Sphinx's settings for the manual's site. It reads the docstrings of the installed gdfast."""

project = "gdfast"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = "gdfast"
html_show_copyright = False

myst_heading_anchors = 3  # Links to headings are then the same as on GitHub.
default_role = "code"  # The docstrings put code between single backticks.
# The types in the docstrings are prose, so these settings keep Sphinx from linking their words.
napoleon_use_param = napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]
autodoc_typehints = "none"
autodoc_preserve_defaults = True
autodoc_member_order = "groupwise"
