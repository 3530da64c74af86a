"""Imported where the tests' servers are forked from, to do once what each would do for its first visitor."""

from starlette.datastructures import Headers

from stepscope.components import markup
from stepscope.ui import delivery

for name in markup._templates.list_templates(["html"]):
    markup._templates.get_template(name)
for address in delivery._files():
    if address.startswith("/page/"):
        delivery._file(address, Headers())
