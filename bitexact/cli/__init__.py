"""The command line. Commands parse, call the library and print."""

from importlib import import_module
from typing import Any

import click

from bitexact.errors import Error, allocating

# Each command's module, which is imported only to run it or to list it.
HOMES = {
    "check": "check",
    "coverage": "directed",
    "diagnose": "diagnose",
    "dpi": "dpi",
    "emulate": "emulate",
    "inspect": "inspect",
    "profile": "profile",
    "regress": "regress",
    "run": "run",
    "sweep": "sweep",
    "targets": "targets",
    "unit-vectors": "directed",
    "vectors": "vectors",
}


class CouldNotRun(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(HOMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # With all of them loaded, click can suggest what an unknown name was meant to be.
        for name in [cmd_name] if cmd_name in HOMES else HOMES:
            self.add_command(getattr(import_module(f"bitexact.cli.{HOMES[name]}"), name.replace("-", "_")))
        return super().get_command(ctx, cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        """Status 1 means a mismatch, so nothing else may end with it, as Python and click would."""
        try:
            with allocating():
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except BrokenPipeError:
            ctx.exit(CouldNotRun.exit_code)
        except (Error, OSError) as error:
            raise CouldNotRun(str(error)) from error
        except KeyboardInterrupt:
            raise CouldNotRun("interrupted") from None
        except Exception as error:
            import traceback

            raise CouldNotRun(
                f"this is a fault in bitexact; please report it\n{traceback.format_exc()}"
            ) from error


@click.group(cls=Commands)
@click.version_option(package_name="bitexact-sim")
def main() -> None:
    """The golden model for integer neural-network hardware.

    Exit status: 0 done or equal, 1 mismatch, 2 could not run.
    """
