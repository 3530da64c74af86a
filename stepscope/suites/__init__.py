"""Test suites: their files, their items, and graders of a reply. Running one is features/evaluate's job."""

from stepscope.suites.items import (
    DEFAULT_SUITE,
    Item,
    Suite,
    read_suite,
    read_training_rows,
    shipped,
    suite_of,
)
