"""Tools for working on milrun. Run the packages here from the top of the checkout, as `python -m scripts.NAME`."""
