<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="(empty)"
	tests="8"
	failures="3"
	disabled="1"
	skipped="2"
	hostname=""
	time="0"
	timestamp="2026-12-25T16:44:43"
	>
	<testcase name="passes" classname="passes" time="0.0040795" status="run">
		<system-out></system-out>
	</testcase>
	<testcase name="fails" classname="fails" time="0.00317889" status="fail">
		<failure message=""/>
		<system-out>wrong sum
</system-out>
	</testcase>
	<testcase name="segfaults" classname="segfaults" time="0.00226183" status="fail">
		<failure message=""/>
		<system-out></system-out>
	</testcase>
	<testcase name="hangs" classname="hangs" time="0.302274" status="fail">
		<failure message=""/>
		<system-out></system-out>
	</testcase>
	<testcase name="disabled" classname="disabled" time="0" status="disabled">
		<system-out>Disabled</system-out>
	</testcase>
	<testcase name="skips" classname="skips" time="0.00443484" status="notrun">
		<skipped message="SKIP_RETURN_CODE=77"/>
		<system-out></system-out>
	</testcase>
	<testcase name="absent" classname="absent" time="0" status="notrun">
		<skipped message="Unable to find executable"/>
		<system-out>Unable to find executable: no-such-program</system-out>
	</testcase>
	<testcase name="Add.Passes" classname="Add.Passes" time="0.0185401" status="run">
		<system-out></system-out>
	</testcase>
</testsuite>
