"""scripts/check_skips.py, on the reports that pytest and ctest write."""

import sys

from harness import ROOT, run


def unexcused(folder, report, excuses, status):
    allowed = folder / "allowed"
    allowed.write_text("# a comment\n\n" + "\n".join(excuses))
    script = ROOT / "scripts/check_skips.py"
    return run(sys.executable, script, allowed, report, status=status).stderr.splitlines()


def test_a_skip_in_pytest_fails_unless_it_is_listed(tmp_path):
    (tmp_path / "test_a.py").write_text("import pytest\ndef test_x(): pytest.skip('no moon')\n")
    (tmp_path / "test_b.py").write_text("import pytest\npytest.importorskip('no_such_module')\n")
    report = tmp_path / "report.xml"
    run(sys.executable, "-m", "pytest", tmp_path, f"--junitxml={report}")
    assert len(unexcused(tmp_path, report, [], 1)) == 2
    (line,) = unexcused(tmp_path, report, ["test_x: no moon"], 1)
    assert "no_such_module" in line
    assert not unexcused(tmp_path, report, ["no moon", "no_such_module"], 0)


def test_a_skip_in_cmocka_fails_unless_it_is_listed(tmp_path):
    source = """
        #include <setjmp.h>
        #include <stdarg.h>
        #include <stddef.h>
        #include <cmocka.h>
        static void needs_a_moon(void **state) { skip(); }
        int main(void) {
            const struct CMUnitTest tests[] = {cmocka_unit_test(needs_a_moon)};
            return cmocka_run_group_tests(tests, NULL, NULL);
        }"""
    run("cc", "-x", "c", "-", "-lcmocka", "-o", tmp_path / "unit", stdin=source)
    (tmp_path / "CTestTestfile.cmake").write_text(
        f'add_test(unit "{tmp_path}/unit")\nadd_test(whole echo "skipped: there is no sun")\n'
    )
    run("ctest", "--test-dir", tmp_path)
    log = tmp_path / "Testing/Temporary/LastTest.log"
    (line,) = unexcused(tmp_path, log, ["whole: there is no sun"], 1)
    assert line.endswith("unit: needs_a_moon")
    assert len(unexcused(tmp_path, log, [], 1)) == 2
    assert not unexcused(tmp_path, log, ["needs_a_moon", "no sun"], 0)
