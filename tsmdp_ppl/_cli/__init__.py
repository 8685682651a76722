"""The `tsmdp` command: parsing and printing only."""
