//! The simulated phone's UI tree.

use super::apps::{Action, Apps, HINTS, PIN, Widget};
use quick_xml::escape::escape;

pub fn hierarchy(apps: &Apps) -> String {
    let node = |Widget { text, bounds: [left, top, right, bottom], action }| {
        let (text, bounds) =
            (escape(text).replace('\n', "&#10;"), format!(r#"bounds="[{left},{top}][{right},{bottom}]""#));
        let label = format!(r#"<node class="android.widget.TextView" text="{text}" {bounds}/>"#);
        match action {
            None => label,
            Some(Action::Claim) => format!(r#"<node class="android.view.SurfaceView" {bounds}/>"#),
            Some(Action::Focus(field)) => format!(
                r#"<node class="android.widget.EditText" resource-id="demo.search:id/{}" text="{text}" hint="{}" clickable="true" focused="{}" password="{}" {bounds}/>"#,
                ["query", "pin"][field],
                HINTS[field],
                apps.focus == Some(field),
                field == PIN,
            ),
            Some(_) => format!(r#"<node class="android.widget.LinearLayout" clickable="true" {bounds}>{label}</node>"#),
        }
    };
    let ((width, height), rotation) = (apps.size(), u8::from(apps.landscape));
    let nodes: String = apps.widgets().into_iter().map(node).collect();
    format!(
        r#"<hierarchy rotation="{rotation}"><node class="android.widget.FrameLayout" bounds="[0,0][{width},{height}]">{nodes}</node></hierarchy>"#
    )
}
