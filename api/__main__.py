"""``python -m linbayes`` is the command."""

from linbayes.cli import main

if __name__ == "__main__":
    main(prog_name="linbayes")
