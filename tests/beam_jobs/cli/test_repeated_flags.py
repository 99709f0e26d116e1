from beam_jobs.cli.main import main


def test_a_recipe_flag_that_is_given_twice_is_refused(tmp_path, capsys):
    assert main(["convert", "a.csv", "-o", str(tmp_path / "out"), "--where=a > 1", "--where=b > 1"]) == 2
    assert "--where is given more than once" in capsys.readouterr().err
