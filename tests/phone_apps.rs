//! Seeing, locating, typing and waiting on the demo phone, by stock adb and through the agent.

use crate::assert_has;
use crate::support::*;

fn reconfigure(lab: &Lab, from: &str, to: &str) {
    let config = std::fs::read_to_string(lab.path("state/demo.toml")).unwrap();
    assert!(config.contains(from));
    lab.write("state/demo.toml", config.replace(from, to));
    lab.reload();
}

fn stock() -> Lab {
    let lab = Lab::demo();
    reconfigure(&lab, "agent_jar =", "# agent_jar =");
    lab
}

fn tap(lab: &Lab, text: &str) -> Value {
    lab.data("de_tap_text", json!({"text": text, "then": "outline"}))
}

fn shows(answer: &Value, text: &str) -> bool {
    answer["outline"].str().contains(text)
}

fn log(lab: &Lab) -> String {
    json!(lab.records("phone-1")).to_string()
}

#[test]
fn an_agent_searches_in_chinese_over_mcp() {
    let lab = Lab::demo();
    let mut agent = lab.stdio(&["--allow-write"]);
    let mut data = |tool, arguments| {
        let mut answer = agent.call(tool, arguments);
        assert_has!(answer, {"ok": true});
        answer["data"].take()
    };
    assert_has!(data("de_list_apps", json!({"filter": "SEARCH"})), {"packages": ["demo.search"]});
    data("de_open_app", json!({"package": "demo.search"}));
    assert_has!(data("de_foreground_app", json!({})), {"package": "demo.search", "activity": "demo.search.Main"});
    assert_has!(data("de_tap_text", json!({"text": "search here"})), {"via": "tree", "x": 270, "y": 90});
    assert_has!(data("de_type_text", json!({"text": "咖啡 ☕😀"})), {"verified": true});
    data("de_press_key", json!({"key": "enter"}));
    assert_has!(data("de_wait_until", json!({"condition": "result for 咖啡"})), {"text": "1 result for 咖啡 ☕😀", "y": 290});
    assert_has!(data("de_wait_until", json!({"condition": "Looking", "gone": true})), {"gone": true});
    data("de_stop_app", json!({"package": "demo.search"}));
    assert_has!(data("de_foreground_app", json!({})), {"package": "demo.launcher"});
}

#[test]
fn text_is_typed_exactly_on_both_ways_and_nothing_is_left_over() {
    for lab in [stock(), Lab::demo()] {
        tap(&lab, "Search");
        assert_has!(lab.call("de_type_text", json!({"text": "x"})).error("wrong_state"), {"effect": "none"});
        tap(&lab, "Search here");
        let typed = |text: &str, clear_first: bool| {
            lab.data("de_type_text", json!({"text": text, "clear_first": clear_first, "then": "outline"}))
        };
        for text in [r#"it's "100%s" $(reboot) `id` & \ ; |"#, "-n"] {
            assert!(shows(&typed(text, true), &format!("input '{text} | Search here' #query focused")));
        }
        assert!(shows(&typed(" more", false), "'-n more |"));
        assert!(shows(&typed("", true), "input 'Search here'"));
    }
}

#[test]
fn a_field_that_changes_the_text_is_no_success_and_a_password_is_never_logged() {
    for lab in [stock(), Lab::demo()] {
        tap(&lab, "Search");
        lab.data("de_tap_element", json!({"by": "id", "value": "pin"}));
        assert_has!(lab.data("de_type_text", json!({"text": "73914682"})), {"verified": true});
        let error = lab.call("de_type_text", json!({"text": "7391x4682", "write_id": "k"})).error("echo_mismatch");
        assert_has!(error, {"effect": "done"});
        until("the call is on disk", || log(&lab).contains("echo_mismatch"));
        assert!(log(&lab).contains("type ********") && !log(&lab).contains("7391x") && !log(&lab).contains("73914682"));
    }
}

#[test]
fn what_stock_adb_cannot_do_names_the_command_that_enables_it() {
    let lab = stock();
    for (tool, arguments, remedy) in [
        ("de_type_text", json!({"text": "שלום"}), "setup uiautomator2"),
        ("de_set_clipboard", json!({"text": "x"}), "setup uiautomator2"),
        ("de_read_clipboard", json!({}), "setup uiautomator2"),
        ("de_ocr", json!({}), "setup ocr"),
    ] {
        assert!(lab.call(tool, arguments).error("unsupported")["message"].str().contains(remedy));
    }
}

#[test]
fn several_matches_give_candidates_and_a_ref_is_resolved_again() {
    let lab = stock();
    let counter = tap(&lab, "Counter");
    let error = lab.call("de_find_and_tap", json!({"target": "Add"})).error("ambiguous_target");
    assert_has!(error, {"effect": "none"});
    assert_has!(error["candidates"][1], {"index": 1, "text": "Add one on a loose cable"});
    assert!(shows(&tap(&lab, "Add one"), "Count: 1"));
    assert!(shows(&lab.data("de_find_and_tap", json!({"target": "Add", "index": 0, "then": "outline"})), "Count: 2"));
    let by_ref =
        json!({"target": counter["outline"].str().lines().nth(1).unwrap()[..4], "by": "ref", "then": "outline"});
    assert!(shows(&lab.data("de_find_and_tap", by_ref.clone()), "Count: 3"));
    assert!(shows(&lab.data("de_tap", json!({"x": 8, "y": 190, "snap": true, "then": "outline"})), "Count: 4"));
    lab.data("de_press_key", json!({"key": "home"}));
    lab.call("de_find_and_tap", by_ref).error("text_not_found");
    assert_has!(lab.data("de_sleep", json!({"then": "screenshot"})), {"screen_state": "off", "black": true});
    lab.call("de_tap_text", json!({"text": "Counter"})).error("wrong_state");
    assert_has!(lab.data("de_wake", json!({})), {"screen_state": "on"});
}

#[test]
fn a_tree_past_the_limit_is_cut_and_says_so() {
    let lab = Lab::demo();
    let mut command = lab.command(&["mcp"]);
    command.env("MCP_UI_TREE_MAX", "100");
    let cut = Stdio::start(command).call("de_ui_tree", json!({}))["data"].take();
    assert_has!(cut, {"truncated": true, "left_out": 2});
    let elements = lab.data("de_ui_tree", json!({"format": "json"}))["elements"].take();
    assert_has!(elements[2], {"text": "Counter", "bounds": [30, 150, 510, 230], "owner": elements[1]["ref"]});
}

#[test]
fn a_bad_package_or_file_never_reaches_the_shell() {
    let lab = Lab::demo();
    for tool in ["de_open_app", "de_stop_app"] {
        for package in ["a.b; reboot", "$(id)", "-n", "", "demo.serach"] {
            assert_has!(lab.call(tool, json!({"package": package})).error("invalid_param"), {"effect": "none"});
        }
    }
    lab.call("de_install_app", json!({"file": "../demo.toml"})).error("invalid_param");
    lab.call("de_install_app", json!({"file": "absent.apk"})).error("invalid_param");
    lab.write("state/files/broken.apk", b"PK\x03\x04");
    assert_has!(lab.call("de_install_app", json!({"file": "broken.apk"})).error("device_error"), {"effect": "none"});
    lab.write("state/files/a b.apk", [&b"PK\x03\x04"[..], &[0; 200_000], b"AndroidManifest.xml"].concat());
    let digest = lab.data("de_install_app", json!({"file": "a b.apk"}))["sha256"].take();
    until("the install is on disk", || log(&lab).contains(digest.str()));
}

#[test]
fn the_agent_stops_when_idle_and_starts_again_on_demand() {
    let lab = Lab::demo();
    reconfigure(&lab, "agent_jar =", "agent_idle_s = 1\nagent_jar =");
    lab.data("de_set_clipboard", json!({"text": "你好\n\"world\""}));
    until("it has stopped", || log(&lab).contains("server stopped"));
    assert_has!(lab.data("de_read_clipboard", json!({})), {"text": "你好\n\"world\""});
    tap(&lab, "Counter");
    assert_has!(lab.call("de_tap_text", json!({"text": "loose"})).error("WRITE_AMBIGUOUS"), {"effect": "maybe"});
    assert!(shows(&lab.data("de_ui_tree", json!({})), "Count: 1"));
}

#[test]
fn logcat_is_a_stream_and_crashes_and_reboots_are_incidents() {
    let lab = Lab::demo();
    let start = lab.data("de_open_app", json!({"package": "demo.counter"}))["cursor"].take();
    lab.data("de_tap_text", json!({"text": "Crash"}));
    let found = lab.data("de_logcat", json!({"after_seq": start, "pattern": r"lang\.(\w+):"}));
    assert_has!(found, {"groups": ["ArithmeticException"]});
    let page = lab.data("de_logcat", json!({"after_seq": start, "max_lines": 1}));
    assert!(page["more"] == true && page["lines"][0].str().contains("START demo.counter"));
    until("the crash is on disk", || log(&lab).contains("FATAL EXCEPTION: main (Process: demo.counter"));
    lab.call("de_tap_text", json!({"text": "Reboot"}));
    until("the reboot is on disk", || log(&lab).contains(r#""incident":"reboot""#));
    reconfigure(&lab, "logcat = true", "");
    assert_has!(lab.data("de_logcat", json!({})), {"recorded": false});
    lab.call("de_logcat", json!({"pattern": "x"})).error("unsupported");
}

#[test]
fn a_wait_that_runs_out_says_what_it_saw() {
    let lab = Lab::demo();
    let error = lab.call("de_wait_until", json!({"condition": "Rotation", "timeout": 0.3})).error("timeout");
    assert!(error["message"].str().contains("closest is `Rotate`"));
    lab.call("de_wait_until", json!({"condition": "Rotate", "gone": true, "timeout_ms": 0})).error("timeout");
}

#[test]
fn people_save_a_screenshot_and_examine_a_phone() {
    let lab = Lab::demo();
    let save = |name: &str, flags: &[&str]| {
        lab.stdout(&[&["screenshot", "-o", lab.path(name).to_str().unwrap()], flags].concat());
        image::open(lab.path(name)).unwrap().into_rgb8()
    };
    let (plain, annotated) = (save("plain.jpg", &[]), save("refs.jpg", &["phone-1", "--annotate"]));
    assert!(plain.dimensions() == (540, 1200) && plain.get_pixel(33, 151)[1] > annotated.get_pixel(33, 151)[1] + 50);
    let report = String::from_utf8(lab.stdout(&["doctor", "--phone", "phone-1"])).unwrap();
    assert!(report.contains("ok       tree: 5 elements") && report.contains("warning  ocr"), "{report}");
    assert_eq!(lab.run(&["doctor", "--phone", "nobody"]).status.code(), Some(1));
}
