"""`python -m tsmdp_ppl` is the `tsmdp` command."""

from tsmdp_ppl._cli.main import console

if __name__ == "__main__":
    console()
