import zipfile

from beam_jobs.cluster.jars import join_jars


def test_joined_jars_keep_every_service_and_no_signature(tmp_path):
    for name in "ab":
        with zipfile.ZipFile(tmp_path / f"{name}.jar", "w") as jar:
            for member in ("Same.class", f"{name}.class", "META-INF/services/s", "META-INF/X.SF"):
                jar.writestr(member, name)
    join_jars(sorted(tmp_path.iterdir()), tmp_path / "all.jar")
    assert [path.name for path in tmp_path.iterdir()] == ["all.jar"]
    with zipfile.ZipFile(tmp_path / "all.jar") as jar:
        members = {name: jar.read(name) for name in jar.namelist() if not name.endswith(".MF")}
    assert members == {"Same.class": b"a", "a.class": b"a", "b.class": b"b", "META-INF/services/s": b"a\nb"}
