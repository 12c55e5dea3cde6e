<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="10" failures="2" disabled="1" errors="0" time="0" timestamp="2026-12-25T16:44:47.001" name="AllTests">
  <testsuite name="Add" tests="5" failures="2" disabled="1" skipped="1" errors="0" time="0" timestamp="2026-12-25T16:44:47.001">
    <testcase name="Passes" file="t.cc" line="3" status="run" result="completed" time="0" timestamp="2026-12-25T16:44:47.001" classname="Add" />
    <testcase name="Fails" file="t.cc" line="4" status="run" result="completed" time="0" timestamp="2026-12-25T16:44:47.001" classname="Add">
      <failure message="t.cc:4&#x0A;Expected equality of these values:&#x0A;  1&#x0A;  2" type=""><![CDATA[t.cc:4
Expected equality of these values:
  1
  2]]></failure>
      <failure message="t.cc:4&#x0A;Expected equality of these values:&#x0A;  3&#x0A;  4" type=""><![CDATA[t.cc:4
Expected equality of these values:
  3
  4]]></failure>
    </testcase>
    <testcase name="Throws" file="t.cc" line="5" status="run" result="completed" time="0" timestamp="2026-12-25T16:44:47.001" classname="Add">
      <failure message="unknown file&#x0A;C++ exception with description &quot;lost&quot; thrown in the test body." type=""><![CDATA[unknown file
C++ exception with description "lost" thrown in the test body.]]></failure>
    </testcase>
    <testcase name="Skips" file="t.cc" line="6" status="run" result="skipped" time="0" timestamp="2026-12-25T16:44:47.001" classname="Add">
      <skipped message="t.cc:6&#x0A;no fp64"><![CDATA[t.cc:6
no fp64]]></skipped>
    </testcase>
    <testcase name="DISABLED_Off" file="t.cc" line="7" status="notrun" result="suppressed" time="0" timestamp="1970-01-01T00:00:00.000" classname="Add" />
  </testsuite>
  <testsuite name="Typed/0" tests="1" failures="0" disabled="0" skipped="0" errors="0" time="0" timestamp="2026-12-25T16:44:47.001">
    <testcase name="Works" type_param="float" file="t.cc" line="11" status="run" result="completed" time="0" timestamp="2026-12-25T16:44:47.001" classname="Typed/0" />
  </testsuite>
  <testsuite name="Typed/1" tests="1" failures="0" disabled="0" skipped="0" errors="0" time="0" timestamp="2026-12-25T16:44:47.001">
    <testcase name="Works" type_param="double" file="t.cc" line="11" status="run" result="completed" time="0" timestamp="2026-12-25T16:44:47.001" classname="Typed/1" />
  </testsuite>
  <testsuite name="Shared" tests="1" failures="0" disabled="0" skipped="0" errors="0" time="0" timestamp="2026-12-25T16:44:47.001">
    <testcase name="Works" file="t.cc" line="16" status="run" result="completed" time="0" timestamp="2026-12-25T16:44:47.001" classname="Shared" />
  </testsuite>
  <testsuite name="Small/Sized" tests="2" failures="0" disabled="0" skipped="0" errors="0" time="0" timestamp="2026-12-25T16:44:47.001">
    <testcase name="Works/0" value_param="1" file="t.cc" line="13" status="run" result="completed" time="0" timestamp="2026-12-25T16:44:47.001" classname="Small/Sized" />
    <testcase name="Works/1" value_param="7" file="t.cc" line="13" status="run" result="completed" time="0" timestamp="2026-12-25T16:44:47.001" classname="Small/Sized" />
  </testsuite>
</testsuites>
