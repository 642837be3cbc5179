//! The phone's parsers, for the fuzzer.

use super::adb::Connection;
use super::display::{Display, foreground};
use super::{apps, battery::Battery, layout::Layout, logcat, picture::Picture, tracker, tree::Tree};
use futures_util::FutureExt;

const FRAME: &str = "f540.0.1080.2400";

pub fn adb(bytes: &[u8]) {
    let server = || Connection(tokio::io::join(bytes, tokio::io::sink()));
    if let Some(Ok(output)) = server().shell("true", 1024).now_or_never() {
        assert!(output.stdout.len() <= 1024 && output.complaint().len() <= 200);
    }
    let _ = server().push("file", b"content").now_or_never();
    if let Some(Ok(list)) = server().message().now_or_never() {
        assert!(
            list.lines()
                .filter_map(tracker::parse)
                .all(|phone| crate::directory::is_valid_name(&crate::directory::name_from(&phone.serial)))
        );
    }
}

pub fn screen_capture(bytes: &[u8]) {
    if let Ok(Some(picture)) = Picture::from_raw(bytes.into()) {
        let small = picture.resized(8, 16).expect("a picture that was read can be scaled");
        small.is_black();
        assert!(small.jpeg(70).is_ok());
    }
}

/// With all else that a phone's commands print.
pub fn dumpsys(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let _ = (foreground(&text), Battery::parse(&text), apps::activities(&text));
    logcat::crashes(bytes, bytes.len() as u64).for_each(drop);
    if let Some(display) = Display::parse(&text) {
        let frame = display.frame(540);
        assert!(frame.height() > 0 && frame.check(&display).is_ok());
        let _ = frame.to_native(super::Point { x: 1.0, y: 1.0 });
    }
    if let Ok((tree, frame)) = Tree::parse(&text).and_then(|tree| Ok((tree, FRAME.parse()?))) {
        let layout = Layout::new(&tree, frame);
        assert!(layout.outline(500).0.chars().count() <= 500);
        layout.json(500);
    }
}
