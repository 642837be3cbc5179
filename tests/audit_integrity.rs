//! `audit verify` shows any change to the logs, and never mistakes a crash for one.

use crate::assert_has;
use crate::support::*;
use dutbroker_actors::audit::{Layout, verify};
use sha2::{Digest, Sha256};
use std::fs;
use std::io::Write;
use std::path::Path;

/// A stopped broker that has run twice, so that each log has two segments.
fn small_log() -> (Lab, Board) {
    let (mut lab, board) = Lab::with_board("");
    lab.hear(&board, b"h\xc3\xa9llo\r\n\xff");
    lab.stop();
    lab.start();
    lab.data("serial_send", json!({"text": "ls\n"}));
    lab.stop();
    assert!(lab.verified().starts_with("intact: 2 logs, 4 segments"));
    (lab, board)
}

#[track_caller]
fn fault(lab: &Lab, words: &[&str]) -> String {
    let output = lab.run(&[&["audit", "verify"], words].concat());
    assert_eq!(output.status.code(), Some(1), "{}", said(&output));
    said(&output)
}

fn lines(path: &Path) -> Vec<String> {
    fs::read_to_string(path).unwrap().split_inclusive('\n').map(String::from).collect()
}

/// The chain as docs/audit.md describes it, written without the broker's code.
fn rechain(lines: &mut [String]) {
    let mut hash = serde_json::from_str::<Value>(&lines[0]).unwrap()["previous"].str().to_owned();
    for line in lines {
        let content = line.rsplit_once(",\"hash\":\"").unwrap().0;
        hash = hex::encode(Sha256::digest(format!("{hash}{content}")));
        *line = format!("{content},\"hash\":\"{hash}\"}}\n");
    }
}

#[test]
fn every_altered_byte_is_caught() {
    let (lab, _board) = small_log();
    // Tens of thousands of runs, so they call what the command calls.
    let layout = Layout(lab.path("state"));
    for path in
        [lab.segments("dut"), lab.segments("_broker"), vec![lab.path("state/audit/_broker/checkpoint.json")]].concat()
    {
        let file = fs::File::options().write(true).open(&path).unwrap();
        for (offset, byte) in (0..).zip(fs::read(&path).unwrap()) {
            let set = |byte| std::os::unix::fs::FileExt::write_all_at(&file, &[byte], offset).unwrap();
            set([byte ^ 1, byte ^ 0x80, 0, b'\x0b'][offset as usize % 4]);
            let faults = verify(&layout, &[]).unwrap().faults;
            assert!(
                faults.iter().any(|fault| fault.contains(path.to_str().unwrap())),
                "byte {offset} of {path:?}: {faults:?}"
            );
            set(byte);
        }
    }
    lab.verified();
}

#[test]
fn a_cut_removal_or_swap_at_any_record_is_caught() {
    let (lab, _board) = small_log();
    for path in [lab.segments("dut"), lab.segments("_broker")].concat() {
        let whole = lines(&path);
        for at in 0..whole.len() {
            let (mut removed, mut swapped) = (whole.clone(), whole.clone());
            removed.remove(at);
            swapped.swap(at, (at + 1) % whole.len());
            for changed in [whole[..at].concat(), removed.concat(), swapped.concat()] {
                fs::write(&path, changed).unwrap();
                let report = fault(&lab, &[]);
                assert!(
                    report.contains(", record ") && report.contains(path.parent().unwrap().to_str().unwrap()),
                    "{report}"
                );
            }
        }
        fs::write(&path, whole.concat()).unwrap();
    }
    lab.verified();
}

#[test]
fn the_report_names_the_file_and_the_record() {
    let (lab, _board) = small_log();
    let path = &lab.segments("dut")[1];
    let number = 1 + lines(path).iter().position(|line| line.contains("\"ls\\n\"")).unwrap();
    fs::write(path, fs::read_to_string(path).unwrap().replace("\"ls\\n\"", "\"rm\\n\"")).unwrap();
    assert!(fault(&lab, &[]).contains(&format!("FAULT: {}, record {number}: altered", path.display())));
}

#[test]
fn whatever_is_deleted_stays_missed_after_a_restart() {
    for doomed in [0, 1, 2, 3, 4, 5] {
        let (mut lab, _board) = small_log();
        let others = ["dut", "_broker", "_broker/checkpoint.json"].map(|name| lab.path("state/audit").join(name));
        let path = &[&lab.segments("dut")[..], &lab.segments("_broker")[1..], &others].concat()[doomed];
        fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)).unwrap();
        fault(&lab, &[]);
        lab.start();
        lab.stop();
        fault(&lab, &[]);
    }
}

#[test]
fn a_chain_that_is_recomputed_without_the_key_is_caught() {
    let (mut lab, _board) = small_log();
    let path = &lab.segments("dut")[1];
    let (original, mut forged) = (lines(path), lines(path));
    rechain(&mut forged);
    assert_eq!(forged, original);
    forged.iter_mut().for_each(|line| *line = line.replace("\"ls\\n\"", "\"rm\\n\""));
    rechain(&mut forged);
    fs::write(path, forged.concat()).unwrap();
    assert!(fault(&lab, &[]).contains("rewritten since it was signed"));
    lab.start();
    lab.stop();
    fault(&lab, &[]);
}

#[test]
fn a_checkpoint_kept_elsewhere_catches_a_state_folder_made_anew() {
    let (mut lab, board) = Lab::with_board("");
    lab.data("serial_send", json!({"text": "evidence"}));
    lab.write("kept.json", lab.stdout(&["audit", "checkpoint"]));
    let kept = lab.path("kept.json");
    let pinned = ["--checkpoint", kept.to_str().unwrap()];
    lab.hear(&board, "later");
    lab.stop();
    lab.stdout(&["audit", "verify", pinned[0], pinned[1]]);
    for doomed in ["state/audit", "state"] {
        fs::remove_dir_all(lab.path(doomed)).unwrap();
        lab.start();
        lab.stop();
        lab.verified();
        assert!(fault(&lab, &pinned).contains(if doomed == "state" { "another key" } else { "dut" }));
    }
}

#[test]
fn a_tail_torn_by_a_crash_is_reported_and_is_no_fault() {
    for tail in [&b"{\"seq\":99,\"kind\":\"rx\",\"te"[..], b"\0\0\0\0xt\":\"lost\"}\n\0\0"] {
        let (mut lab, _board) = Lab::with_board("");
        lab.data("serial_send", json!({"text": "x"}));
        lab.kill();
        fs::File::options().append(true).open(&lab.segments("dut")[0]).unwrap().write_all(tail).unwrap();
        // A second crash, as the next segment was begun.
        lab.write("state/audit/dut/00000002-9.jsonl", "");
        assert!(lab.verified().contains("torn by a crash"));
        lab.start();
        lab.stop();
        assert!(lab.verified().contains("torn by a crash"));
    }
}

#[test]
fn a_segment_opens_with_what_it_is_a_log_of() {
    let (lab, board) = small_log();
    let header = &lab.records("dut")[0];
    assert_has!(header, {"kind": "header", "format_version": 1, "device": "dut", "broker_version": env!("CARGO_PKG_VERSION")});
    assert_has!(header["identity"], {"path": board.link});
    assert_has!(header["identity"]["line"], {"baud_rate": 115_200, "parity": "none"});
}

#[test]
fn each_export_format_tells_the_same_story() {
    let (mut lab, _board) = small_log();
    let export = |lab: &Lab, format| lab.stdout(&["audit", "export", "dut", "--format", format]);
    assert_eq!(export(&lab, "raw"), b"h\xc3\xa9llo\r\n\xff");
    assert_eq!(export(&lab, "text"), "héllo\n\u{fffd}".as_bytes());
    let cast: Vec<Value> =
        serde_json::Deserializer::from_slice(&export(&lab, "asciicast")).into_iter().map(Result::unwrap).collect();
    assert_eq!(
        (&cast[0]["version"], &cast[1][1], &cast[1][2], &cast[2][1]),
        (&json!(2), &json!("o"), &json!("héllo\r\n"), &json!("i"))
    );
    assert!(said(&lab.run(&["audit", "export", "../audit/dut"])).contains("there is no log"));
    lab.start();
    let mut download = lab.command(&["audit", "export", "dut", "--format", "raw", "--url", &lab.url]);
    assert_eq!(download.output().unwrap().status.code(), Some(1));
    assert_eq!(download.env("DUTBROKER_TOKEN", lab.token()).output().unwrap().stdout, b"h\xc3\xa9llo\r\n\xff");
}

#[test]
fn nothing_can_be_added_after_a_seal() {
    let (lab, _board) = small_log();
    let path = &lab.segments("dut")[1];
    let mut forged = lines(path);
    forged.push(forged[1].clone());
    rechain(&mut forged);
    fs::write(path, forged.concat()).unwrap();
    assert!(fault(&lab, &[]).contains(&format!("record {}", forged.len())));
}
