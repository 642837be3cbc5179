//! A run as JUnit XML: a test case for each device.

use super::history::{Run, RunState, fault};
use serde_json::Value;

/// XML 1.0 has no way to write most control characters.
fn escaped(text: &str) -> String {
    let is_unwritable = |character: char| {
        (character.is_control() && !"\n\t".contains(character)) || "\u{fffe}\u{ffff}".contains(character)
    };
    quick_xml::escape::escape(text.replace(is_unwritable, "\u{fffd}")).into()
}

pub fn junit(task: &str, run: &Run) -> String {
    let case = |name: &str, body: String| {
        format!("  <testcase classname=\"{task}\" name=\"{}\">{body}</testcase>\n", escaped(name))
    };
    let (mut cases, mut failures) = (Vec::new(), 0);
    for result in &run.results {
        let steps = result["steps"].as_array().into_iter().flatten().chain([&result["error"]]);
        let output = escaped(&steps.filter_map(|step| step["output"].as_str()).collect::<String>());
        let failure = fault(result).map(|why| format!("<failure message=\"{}\"/>", escaped(&why)));
        for device in result["devices"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            // Devices that did the same share one copy of the output.
            let output = if result["devices"][0] == device { &*output } else { "" };
            cases.push(case(
                device,
                format!("{}<system-out>{output}</system-out>", failure.as_deref().unwrap_or_default()),
            ));
            failures += usize::from(failure.is_some());
        }
    }
    let unfinished = run.error.is_some() || ![RunState::Passed, RunState::Failed].contains(&run.state);
    if unfinished {
        let why = run.error.as_ref().map_or(format!("{:?}", run.state), |error| error.message.clone());
        cases.push(case("run", format!("<error message=\"{}\"/>", escaped(&why))));
    }
    let seconds = run.ended.map_or(0.0, |ended| ended.duration_since(run.started).as_secs_f64());
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuite name=\"{task}\" tests=\"{}\" failures=\"{failures}\" errors=\"{}\" timestamp=\"{:.0}\" time=\"{seconds:.3}\">\n{}</testsuite>\n",
        cases.len(),
        u8::from(unfinished),
        run.started,
        cases.concat()
    )
}
