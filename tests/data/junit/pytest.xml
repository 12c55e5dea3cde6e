<?xml version="1.0" encoding="utf-8"?><testsuites name="pytest tests"><testsuite name="pytest" errors="4" failures="5" skipped="3" tests="17" time="0.110" timestamp="2026-12-25T16:44:43.116644+00:00" hostname="vm"><testcase classname="" name="tests.test_broken" time="0.000"><error message="collection failure">ImportError while importing test module '/project/tests/test_broken.py'.
Hint: make sure your test modules/packages have valid Python names.
Traceback:
/usr/lib/python3.11/importlib/__init__.py:126: in import_module
    return _bootstrap._gcd_import(name[level:], package, level)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
tests/test_broken.py:1: in &lt;module&gt;
    import absent
E   ModuleNotFoundError: No module named 'absent'</error></testcase><testcase classname="" name="tests.test_optional" time="0.000"><skipped message="collection skipped">('/project/tests/test_optional.py', 2, "Skipped: could not import 'absent': No module named 'absent'")</skipped></testcase><testcase classname="tests.test_demo" name="test_passes" time="0.001"><system-out>--------------------------------- Captured Log ---------------------------------

--------------------------------- Captured Out ---------------------------------
said

</system-out><system-err>--------------------------------- Captured Err ---------------------------------

</system-err></testcase><testcase classname="tests.test_demo" name="test_sum[float16]" time="0.001"><failure message="AssertionError: assert 'float16' != 'float16'">E   AssertionError: assert 'float16' != 'float16'</failure><system-out>--------------------------------- Captured Log ---------------------------------

--------------------------------- Captured Out ---------------------------------

</system-out><system-err>--------------------------------- Captured Err ---------------------------------

</system-err></testcase><testcase classname="tests.test_demo" name="test_sum[a b/\xe9]" time="0.004"><system-out>--------------------------------- Captured Log ---------------------------------

--------------------------------- Captured Out ---------------------------------

</system-out><system-err>--------------------------------- Captured Err ---------------------------------

</system-err></testcase><testcase classname="tests.test_demo" name="test_raises" time="0.000"><failure message="ValueError: bad shape">E   ValueError: bad shape</failure><system-out>--------------------------------- Captured Log ---------------------------------

--------------------------------- Captured Out ---------------------------------

</system-out><system-err>--------------------------------- Captured Err ---------------------------------

</system-err></testcase><testcase classname="tests.test_demo" name="test_setup" time="0.000"><error message="failed on setup with &quot;OSError: no device&quot;">E   OSError: no device</error><system-out>--------------------------------- Captured Log ---------------------------------

--------------------------------- Captured Out ---------------------------------

</system-out><system-err>--------------------------------- Captured Err ---------------------------------

</system-err></testcase><testcase classname="tests.test_demo" name="test_teardown" time="0.000"><error message="failed on teardown with &quot;OSError: leaked&quot;">E   OSError: leaked</error><system-out>--------------------------------- Captured Log ---------------------------------

--------------------------------- Captured Out ---------------------------------

</system-out><system-err>--------------------------------- Captured Err ---------------------------------

</system-err></testcase><testcase classname="tests.test_demo" name="test_twice" time="0.001"><failure message="assert 0">E   assert 0</failure></testcase><testcase classname="tests.test_demo" name="test_twice" time="0.000"><error message="failed on teardown with &quot;OSError: leaked&quot;">E   OSError: leaked</error><system-out>--------------------------------- Captured Log ---------------------------------

--------------------------------- Captured Out ---------------------------------

</system-out><system-err>--------------------------------- Captured Err ---------------------------------

</system-err></testcase><testcase classname="tests.test_demo" name="test_skipped" time="0.000"><skipped type="pytest.skip" message="no GPU">/project/tests/test_demo.py:17: no GPU</skipped><system-out>--------------------------------- Captured Log ---------------------------------

--------------------------------- Captured Out ---------------------------------

</system-out><system-err>--------------------------------- Captured Err ---------------------------------

</system-err><system-out>--------------------------------- Captured Log ---------------------------------

--------------------------------- Captured Out ---------------------------------

</system-out><system-err>--------------------------------- Captured Err ---------------------------------

</system-err></testcase><testcase classname="tests.test_demo" name="test_xfail" time="0.000"><skipped type="pytest.xfail" message="known" /><system-out>--------------------------------- Captured Log ---------------------------------

--------------------------------- Captured Out ---------------------------------

</system-out><system-err>--------------------------------- Captured Err ---------------------------------

</system-err></testcase><testcase classname="tests.test_demo" name="test_xpass" time="0.000"><failure message="[XPASS(strict)] known">[XPASS(strict)] known</failure><system-out>--------------------------------- Captured Log ---------------------------------

--------------------------------- Captured Out ---------------------------------

</system-out><system-err>--------------------------------- Captured Err ---------------------------------

</system-err></testcase><testcase classname="tests.test_demo.TestUnit" name="test_sub" time="0.002"><failure message="AssertionError: 1 == 1">E   AssertionError: 1 == 1</failure><system-out>--------------------------------- Captured Log ---------------------------------

--------------------------------- Captured Out ---------------------------------
uuu
</system-out><system-err>--------------------------------- Captured Err ---------------------------------

</system-err></testcase></testsuite></testsuites>