"""`python -m webgl_engine`."""

from webgl_engine.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
