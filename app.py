"""The Space's entry point. Settings come from STEPSCOPE_* variables and registry.yaml."""

import sys

from stepscope.cli import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
