//! A tap lands where the screenshot shows it, or is refused, or is said to be in doubt.

use crate::assert_has;
use crate::support::*;
use base64::prelude::{BASE64_STANDARD, Engine};

/// The middle of the demo phone's nth row, in a portrait screenshot.
fn row(number: u32) -> Value {
    json!({"x": 270, "y": 90 + 100 * number})
}

fn phone(lab: &Lab) -> Value {
    lab.data("de_list_devices", json!({}))["devices"][0].take()
}

fn commands(lab: &Lab) -> Vec<String> {
    lab.records("phone-1").iter().filter_map(|record| record["payload"]["text"].as_str().map(String::from)).collect()
}

#[test]
fn a_screenshot_is_an_image_block_whose_coordinates_taps_use() {
    let lab = Lab::demo();
    assert_has!(phone(&lab), {"name": "phone-1", "serial": "DEMO0001", "online": true, "screen_state": "on", "foreground_app": "demo.launcher"});
    let result = lab
        .stdio(&[])
        .request("tools/call", json!({"name": "de_screenshot", "arguments": {"serial": "DEMO0001"}}))["result"]
        .take();
    assert_has!(result["content"][0], {"type": "image", "mimeType": "image/jpeg"});
    assert_has!(result["structuredContent"]["data"], {"width": 540, "height": 1200, "screen_state": "on"});
    let image = image::load_from_memory(&BASE64_STANDARD.decode(result["content"][0]["data"].str()).unwrap())
        .unwrap()
        .into_rgb8();
    let is_button = |y| image.get_pixel(450, y)[0] < 225;
    assert!(image.dimensions() == (540, 1200) && is_button(190) && !is_button(90));
    assert_has!(lab.data("de_tap", row(1)), {"phase": "committed"});
    assert_has!(phone(&lab), {"foreground_app": "demo.counter"});
    lab.data("de_swipe", json!({"x1": 10, "y1": 1000, "x2": 10, "y2": 200}));
    lab.data("de_tap", json!({"x": 1, "y": 2, "hold_ms": 700}));
    lab.data("de_press_key", json!({"key": "KEYCODE_HOME"}));
    assert_eq!(
        commands(&lab),
        ["input tap 540 380", "input swipe 20 2000 20 400 200", "input swipe 2 4 2 4 700", "input keyevent 3"]
    );
}

#[test]
fn a_tap_chosen_before_a_rotation_is_stale() {
    let lab = Lab::demo();
    let portrait = lab.data("de_screenshot", json!({}));
    lab.data("de_tap", row(2));
    assert_has!(lab.call("de_tap", row(1)).error("stale_frame"), {"effect": "none"});
    assert_has!(lab.data("de_screenshot", json!({})), {"width": 540, "height": 243});
    lab.call("de_tap", json!({"x": 270, "y": 85, "frame": portrait["frame"]})).error("stale_frame");
    lab.data("de_tap", json!({"x": 270, "y": 85}));
    // The two in the middle were recorded, and then declined by the phone.
    assert_eq!(commands(&lab), ["input tap 540 580", "input tap 540 380", "input tap 540 170", "input tap 1200 378"]);
}

#[test]
fn a_tap_that_is_never_acknowledged_is_ambiguous_and_never_repeated() {
    let lab = Lab::demo();
    lab.data("de_tap", row(1));
    let tap = json!({"x": 270, "y": 290, "write_id": "loose"});
    assert_has!(lab.call("de_tap", tap.clone()).error("WRITE_AMBIGUOUS"), {"effect": "maybe", "cause": "device_offline"});
    assert_has!(lab.call("de_tap", tap).error("WRITE_AMBIGUOUS"), {"effect": "maybe", "replayed": true});
    assert_has!(lab.data("write_status", json!({"device": "DEMO0001", "write_id": "loose"})), {"phase": "failed"});
    assert_eq!(commands(&lab).len(), 2);
}

#[test]
fn bad_coordinates_and_keys_reach_no_phone() {
    let lab = Lab::demo();
    for (tool, arguments, remedy) in [
        ("de_tap", json!({"x": 540, "y": 0}), "540 by 1200"),
        ("de_tap", json!({"x": 5, "y": 5, "frame": "f0.0.0.0"}), "not a frame"),
        ("de_swipe", json!({"x1": 0, "y1": 0, "x2": 0, "y2": -1}), "off the screen"),
        ("de_press_key", json!({"key": "back; reboot"}), "Did you mean `back`?"),
    ] {
        let error = lab.call(tool, arguments).error("invalid_param");
        assert!(error.says(remedy) && error["effect"] == "none", "{error}");
    }
    assert!(lab.call("de_screenshot", json!({"serial": "board-1"})).error("device_not_found").says("is a uart"));
    assert!(commands(&lab).is_empty());
}

#[test]
fn a_connections_variables_narrow_and_scale_its_own_view() {
    let lab = Lab::demo();
    let with = |name, value| {
        let mut command = lab.command(&["mcp"]);
        command.env(name, value);
        Stdio::start(command)
    };
    assert_has!(with("MCP_SCREENSHOT_WIDTH", "270").call("de_screenshot", json!({})).data(), {"width": 270, "height": 600});
    let mut narrowed = with("MCP_ALLOWED_SERIALS", "OTHER1, OTHER2");
    assert_has!(narrowed.call("de_list_devices", json!({})).data(), {"devices": []});
    narrowed.call("de_screenshot", json!({"serial": "phone-1"})).error("device_not_allowed");
    assert_has!(lab.data("de_screenshot", json!({})), {"width": 540});
    with("MCP_SCREENSHOT_WIDTH", "1080").call("de_screenshot", json!({})).data();
    lab.data("de_tap", json!({"x": 10, "y": 20}));
    assert_eq!(commands(&lab), ["input tap 20 40"]);
}

#[test]
fn a_phone_actor_that_panics_is_rebuilt() {
    let lab = Lab::demo();
    phone(&lab);
    lab.fault("phone.phone-1", "panic");
    assert_has!(lab.call("de_tap", row(1)).error("internal"), {"effect": "none"});
    until("it has been rebuilt", || lab.log().contains("is being rebuilt"));
    lab.data("de_tap", row(1));
}

#[test]
fn without_adb_phones_are_unavailable_and_uarts_work() {
    // Bound and not listening, so nothing else can be there. The broker has no PATH on which to find adb.
    let closed = rustix::net::socket(rustix::net::AddressFamily::INET, rustix::net::SocketType::STREAM, None).unwrap();
    rustix::net::bind(&closed, &"127.0.0.1:0".parse::<std::net::SocketAddr>().unwrap()).unwrap();
    let server = std::net::SocketAddr::try_from(rustix::net::getsockname(&closed).unwrap()).unwrap();
    let (lab, board) = Lab::with_board(&format!("[adb]\nserver = \"{server}\""));
    assert!(lab.call("de_list_devices", json!({})).error("platform_unavailable").says("Install adb"));
    assert_has!(lab.call("de_tap", row(1)).error("platform_unavailable"), {"effect": "none"});
    lab.hear(&board, "fine");
    assert!(String::from_utf8(lab.stdout(&["list"])).unwrap().contains("connected"));
}
