from dataclasses import asdict

import click

from kpukit.cli.options import port_option
from kpukit.cli.output import json_option, print_json

_COLOURS = {"ok": "green", "note": "yellow", "fault": "red"}


@click.command()
@port_option
@json_option
def command(port: str | None, as_json: bool) -> None:
    """Check the libraries, compiler, ports, driver, permissions, board and firmware.

    It restarts the board and changes nothing on it. The exit status is 1 if there is a fault.
    """
    from kpukit.workflows.doctor import examine

    findings = []
    for finding in examine(port):
        findings.append(finding)
        if not as_json:
            status = click.style(f"{finding.status:<5}", _COLOURS[finding.status])
            click.echo(f"{status}  {finding.subject:<11}  {finding.text}")
    sound = all(finding.status != "fault" for finding in findings)
    if as_json:
        print_json({"ok": sound, "checks": [asdict(finding) for finding in findings]})
    if not sound:
        raise click.exceptions.Exit(1)
