"""Checks that a plugin's components, readers and graphs meet the contracts of the engine.

`collection` lists the checks. `component` runs one component's, through the `Suite` of its kind.

To add a component kind, write a module in suites/, and add a row to `component.SUITE_BY_CONTRACT`.
To add a check, write a `check_NAME` method in `Suite`, and add a row to `component.HINT_BY_CHECK`.
"""
