//! What a release has stored opens, whole, for ever. `formats/` is never changed, only added to.

use crate::assert_has;
use crate::support::*;
use std::process::Command;

#[test]
fn version_1_opens_and_goes_on() {
    let mut lab = Lab::new();
    let (board, frozen) = (lab.plug("dut"), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1"));
    assert!(Command::new("cp").arg("-r").arg(frozen).arg(lab.path("state")).status().unwrap().success());
    let task = "[[task]]\nname = \"check\"\ndevices = [\"dut\"]\nsteps = [{ tool = \"serial_read\" }]";
    lab.configure(&format!("allow_write = true\n{}{task}", Lab::entry("dut")));
    let (pinned, printed) = (lab.path("state/kept-elsewhere.json"), std::fs::read(lab.path("state/printed")).unwrap());
    for _ in 0..2 {
        let report =
            String::from_utf8(lab.stdout(&["audit", "verify", "--checkpoint", pinned.to_str().unwrap()])).unwrap();
        assert!(report.contains("torn by a crash") && report.contains("the broker crashed"), "{report}");
        assert_eq!(lab.stdout(&["audit", "export", "dut", "--format", "raw"]), printed);
        lab.start();
        assert_has!(lab.data("farm_search", json!({"pattern": "^line 7\\b"})), {"counts": {"dut": 1}});
        assert_has!(lab.data("de_get_task_state", json!({"name": "check"})), {"state": "passed"});
        assert_eq!(lab.data("farm_status", json!({}))["devices"][0]["lease"]["holder"], "owner");
        let write = lab.call_as("frozen-token", "serial_send", json!({"text": "once", "write_id": "w1"})).data();
        assert_has!(write, {"replayed": true, "phase": "committed"});
        lab.stop();
    }
    assert_eq!(board.unread(), b"");
}

#[test]
fn a_finished_segment_is_compressed_and_is_as_good_as_before() {
    let (mut lab, board) = Lab::with_board("[audit]\nsegment_kib = 300");
    let text: String = (0..60_000).map(|number| format!("[{number:12}] line {number}\r\n")).collect();
    text.as_bytes().chunks(100_000).for_each(|piece| {
        lab.hear(&board, piece);
        lab.data("serial_send", json!({"text": "x"}));
    });
    let is_packed = |path: &std::path::PathBuf| path.extension().unwrap() == "zst";
    until("two segments are compressed", || lab.segments("dut").iter().take(2).all(is_packed));
    lab.stop();
    lab.start();
    assert_eq!(lab.stdout(&["audit", "export", "dut", "--format", "raw"]), text.as_bytes());
    let found = lab.data("farm_search", json!({"pattern": "line 9000$"}))["matches"][0]["cursor"].take();
    assert!(lab.data("serial_read", json!({"after_seq": found}))["text"].str().contains("line 9001\n"));
    lab.stop();
    lab.verified();
    let (path, packed) = (&lab.segments("dut")[0], std::fs::read(&lab.segments("dut")[0]).unwrap());
    assert!(packed.len() < 100_000);
    let flipped = |at: usize| [&packed[..at], &[!packed[at]], &packed[at + 1..]].concat();
    for altered in [
        flipped(0),
        flipped(packed.len() / 2),
        flipped(packed.len() - 1),
        packed[..999].into(),
        packed.repeat(2),
        flipped(packed.len() - 12),
    ] {
        std::fs::write(path, altered).unwrap();
        let report = lab.run(&["audit", "verify"]);
        assert!(report.status.code() == Some(1) && said(&report).contains(".jsonl.zst, record"), "{}", said(&report));
    }
}
