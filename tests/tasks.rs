//! A task holds its devices while it runs, keeps its results, and is never resumed by itself.

use crate::assert_has;
use crate::support::*;

fn task(name: &str, extra: &str, step: &str) -> String {
    format!("[[task]]\nname = '{name}'\ndevices = ['dut']\n{extra}\nsteps = [{{ {step} }}]\n")
}

const WAITING: &str = "tool = 'serial_expect', arguments = { pattern = 'never', timeout_ms = 600000 }";

fn state(lab: &Lab, name: &str) -> Value {
    lab.data("de_get_task_state", json!({"name": name}))
}

fn leased(lab: &Lab) -> Value {
    lab.data("farm_status", json!({}))["leased"].take()
}

#[test]
fn a_running_task_keeps_others_out_until_it_is_cancelled_and_needs_its_own_grant() {
    let (lab, _board) = Lab::with_board(&(task("soak", "run_by = ['owner']", WAITING) + &task("private", "", WAITING)));
    lab.stdio(&["--allow-write"]).call("de_run_task", json!({"name": "private"})).error("device_not_allowed");
    assert_has!(lab.data("de_run_task", json!({"name": "soak"})), {"run": 1, "state": "running"});
    until("it has its lease", || leased(&lab) == 1);
    assert_has!(lab.call("serial_send", json!({"text": "x"})).error("device_busy"), {"holder": "task:soak"});
    lab.call("de_run_task", json!({"name": "soak"})).error("device_busy");
    assert_has!(lab.data("de_run_task", json!({"name": "soak", "cancel": true})), {"state": "cancelled"});
    assert_eq!(leased(&lab), 0);
}

#[test]
fn a_task_that_a_crash_or_a_stop_cuts_off_is_interrupted() {
    for end in [Lab::kill, Lab::stop] {
        let (mut lab, _board) = Lab::with_board(&task("soak", "run_by = ['owner']", WAITING));
        lab.data("de_run_task", json!({"name": "soak"}));
        end(&mut lab);
        lab.start();
        assert_has!(state(&lab, "soak"), {"run": 1, "state": "interrupted"});
        assert_eq!(leased(&lab), 0);
    }
}

#[test]
fn a_scheduled_task_fails_by_its_exit_code_and_tells_junit_and_a_webhook() {
    let (url, requests) = web_server(&[]);
    let (lab, board) = Lab::with_board("");
    let _shell = Shell::on(&board, "sh -i");
    until("it shows a prompt", || lab.port("dut")["state"] == "shell");
    let check = task("check", "every = '1s'", "tool = 'serial_run', arguments = { command = 'echo \"<a>\"; false' }");
    lab.configure(&format!(
        "allow_write = true\n{}{check}[[webhook]]\nurl = '{url}'\nevents = ['task']",
        Lab::entry("dut")
    ));
    lab.reload();
    let news: Value =
        serde_json::from_str(&requests.recv_timeout(std::time::Duration::from_secs(60)).unwrap().1).unwrap();
    assert_has!(news, {"event": "task", "task": "check", "run": 1, "state": "failed", "failed_devices": ["dut"]});
    let junit = lab.data("de_get_task_state", json!({"name": "check", "run": 1, "junit": true}))["junit"].take();
    assert!(
        junit.str().contains(r#"name="dut"><failure message="Step 0 exited with 1."/><system-out>&lt;a&gt;"#),
        "{junit}"
    );
}

#[test]
fn a_proposal_is_only_checked_and_its_text_loads() {
    let (lab, _board) = Lab::with_board("");
    let proposal = |tool: &str| json!({"name": "new", "devices": ["dut"], "steps": [{"tool": tool, "arguments": {"command": "echo \"]]\n'''"}}]});
    lab.call("de_submit_task", proposal("serial_read")).error("invalid_param");
    let config = lab.data("de_submit_task", proposal("serial_run"))["config"].take();
    assert_has!(lab.data("de_list_tasks", json!({})), {"tasks": []});
    lab.configure(&(Lab::entry("dut") + config.str()));
    lab.reload();
    assert_has!(lab.data("de_list_tasks", json!({}))["tasks"][0], {"name": "new", "tools": ["serial_run"], "last_run": null});
}

#[test]
fn an_exit_code_fails_a_task_whose_output_is_too_large_to_keep() {
    let run =
        |command: &str| format!("tool = 'serial_run', arguments = {{ command = '{command}', max_bytes = 1000000 }}");
    let (lab, board) = Lab::with_board(&task("loud", "run_by = ['owner']", &run("seq 100000; false")));
    let _shell = Shell::on(&board, "sh -i");
    until("it shows a prompt", || lab.port("dut")["state"] == "shell");
    let ran = lab.data("de_run_task", json!({"name": "loud", "wait_s": 60}));
    assert!(ran["state"] == "failed" && ran["results"][0]["truncated"] == true);
}

#[test]
fn a_phone_shows_the_task_that_holds_it() {
    let lab = Lab::demo();
    let waiting = task(
        "watch",
        "run_by = ['owner']",
        "tool = 'de_wait_until', arguments = { condition = 'never', timeout = 600 }",
    );
    lab.write(
        "state/demo.toml",
        std::fs::read_to_string(lab.path("state/demo.toml")).unwrap() + &waiting.replace("dut", "phone-1"),
    );
    lab.reload();
    lab.data("de_run_task", json!({"name": "watch"}));
    until("it has its lease", || leased(&lab) != 0);
    assert_has!(lab.data("de_list_devices", json!({}))["devices"][0], {"worker_status": "running", "task_job": "watch"});
}
