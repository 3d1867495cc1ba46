"""The process behind `tfr` and `python -m tfr_cli`."""

import gc


def run() -> None:
    # Starting up makes many objects and no garbage, and in a shell loop it is most of the time taken.
    gc.set_threshold(20000)
    from tfr_cli.cli import main

    try:
        main()
    finally:
        gc.freeze()  # spares the interpreter a last walk over them


if __name__ == "__main__":
    run()
