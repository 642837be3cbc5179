//! The demo needs nothing but the binary, and its boards behave as boards do.

use crate::assert_has;
use crate::support::*;

#[test]
fn a_board_boots_logs_in_panics_and_is_caught_in_its_bootloader() {
    let mut lab = Lab::demo();
    assert!(lab.log().contains("claude mcp add dutbroker -- "));
    let mut agent = lab.stdio(&[]);
    agent.call("serial_expect", json!({"port": "board-1", "pattern": "login: ", "after_seq": 0})).data();
    let mut send = |text: &str, expect: &str| {
        agent.call("serial_send", json!({"port": "board-1", "text": text, "line_ending": "cr", "expect": expect}))
    };
    send("root", "Password: ").data();
    send("demo-pass", "# $").data();
    assert_has!(send("false; echo \"code $? on $(hostname)\"", r"code (\d) on (\S+)\n").data(), {"groups": ["1", "board-1"]});
    let panic = send("crash", "Kernel panic").data();
    lab.data(
        "serial_expect",
        json!({"port": "board-1", "pattern": "stop autoboot", "respond": " ", "after_seq": panic["cursor"]}),
    );
    send("version", r"U-Boot \d+").data();
    let listed = String::from_utf8(lab.stdout(&["list"])).unwrap();
    assert!(["board-1", "board-3", "phone-1"].iter().all(|name| listed.contains(name)), "{listed}");
    lab.stop();
    assert!(lab.verified().starts_with("intact: 6 logs"));
    assert!(
        !String::from_utf8(lab.stdout(&["audit", "export", "board-1", "--format", "jsonl"]))
            .unwrap()
            .contains("demo-pass")
    );
}
