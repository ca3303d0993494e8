"""`python -m fusewright` is the `fusewright` command."""

from fusewright.cli import main

if __name__ == "__main__":
    main()
