"""The output of `--help`."""

import re
import shlex

import pytest
import typer

from multibio_cli.main import create_app


def iter_commands(command, words=()):
    yield words, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from iter_commands(subcommand, (*words, name))


COMMANDS = dict(iter_commands(typer.main.get_command(create_app())))


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_help_lists_each_option_once_and_truncates_no_summary(words, run_cli):
    text = run_cli(*words, "--help").out
    listed_options = re.findall(r"^  (--[\w-]+)", text.partition("Options:")[2], re.MULTILINE)
    options = [item for item in COMMANDS[words].params if item.param_type_name == "option"]
    assert sorted(listed_options) == sorted([*(option.opts[0] for option in options), "--help"])
    assert "...\n" not in text.partition("Commands:")[2]


def test_long_command_groups_its_options_into_panels(run_cli):
    text = run_cli("fuse", "--help").out
    _, _, panel = text.partition("\nPresentation attacks:\n")
    listed_options = re.findall(r"^  (--[\w-]+)", panel.partition("\n\n")[0], re.MULTILINE)
    assert listed_options == ["--countermeasure", "--a-dcf", "--pool-attacks"]


def test_examples_parse():
    examples = {words: command.help.partition("Example:")[2] for words, command in COMMANDS.items()}
    assert examples["verify",]
    for words, example in examples.items():
        if example:
            arguments = shlex.split(example)
            assert arguments[: len(words) + 1] == ["multibio", *words]
            COMMANDS[words].make_context("multibio", arguments[len(words) + 1 :])
