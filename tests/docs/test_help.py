from kpukit.cli import COMMANDS


def test_each_command_is_listed_with_a_whole_sentence(run_cli):
    listed = run_cli("--help").stdout.partition("Commands:")[2]
    assert "..." not in listed
    assert listed.count(".\n") == len(COMMANDS)


def test_a_mistyped_command_gets_the_nearest(run_cli):
    result = run_cli("deplyo", "demo")
    assert (result.exit_code, "Did you mean 'deploy'?" in result.stderr) == (2, True)
