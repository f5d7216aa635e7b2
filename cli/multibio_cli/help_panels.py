"""Help that groups a command's options into panels.

Typer prints panels only through Rich, whose import would slow `--help`.
"""

from collections import defaultdict
from enum import StrEnum
from typing import Any

from typer.core import TyperCommand

ARGUMENTS_TITLE = "Arguments"
MAIN_OPTIONS_TITLE = "Options"


class Panel(StrEnum):
    """The values of `rich_help_panel`, in the order in which they are printed."""

    DATA = "Input data"
    TRAINING = "Training and test data"
    DECISION = "Decision"
    ATTACKS = "Presentation attacks"
    SAVED_RULES = "Saved rules"
    LIMITS = "Limits and timeouts"
    REPORT = "Report"
    COMPONENTS = "Graphs and plugins"
    EXECUTION = "Execution"


class PanelCommand(TyperCommand):
    """Options without a panel are the command's main options, and are printed first."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        rows_by_title = defaultdict(list)
        for parameter in self.get_params(ctx):
            if row := parameter.get_help_record(ctx):
                rows_by_title[get_panel_title(parameter)].append(row)
        for title in (ARGUMENTS_TITLE, MAIN_OPTIONS_TITLE, *Panel):
            if rows := rows_by_title[title]:
                with formatter.section(title):
                    formatter.write_dl(rows)


def get_panel_title(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return ARGUMENTS_TITLE
    return parameter.rich_help_panel or MAIN_OPTIONS_TITLE
