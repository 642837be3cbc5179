//! Touching a phone, and the answer that every action gives.

use super::phone_see::{reading, screenshot};
use super::{Access, Arguments, Context, Definition, Reply, merge};
use dutbroker_actors::Result;
use dutbroker_actors::phone::{By, Gesture, Point, Query};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use std::time::Duration;

pub const fn acting(name: &'static str, description: &'static str) -> Definition {
    Definition { access: Access::Change, ..reading(name, description) }
}

/// Also return this, once the screen has settled
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Then {
    Outline,
    Screenshot,
}

async fn look(context: &Context, then: Then) -> Result<Reply> {
    let (phone, view) = (context.phone(), context.view());
    let settled = phone.settled(&context.call, then == Then::Outline).await?;
    let mut reply = match then {
        Then::Outline => Reply::with(phone.see(&context.call, view).await?.shown(false, view.tree_max))?,
        Then::Screenshot => screenshot(context, false).await?,
    };
    reply.data["settled"] = settled.into();
    Ok(reply)
}

/// The action is done, so a look that fails afterwards must not make it seem otherwise.
pub async fn acted(context: &Context, mut data: Value, then: Option<Then>) -> Result<Reply> {
    let write = context.call.write().unwrap_or_default();
    merge(&mut data, json!({"write_id": context.call.write_id(), "phase": write.phase, "cursor": write.cursor}));
    let Some(then) = then else { return Reply::with(data) };
    let seen = look(context, then).await.or_else(|error| Reply::with(json!({"then_error": error})))?;
    merge(&mut data, seen.data);
    Ok(Reply { data, jpeg: seen.jpeg })
}

async fn perform(context: &Context, gesture: Gesture, frame: Option<String>) -> Result<Option<Value>> {
    let frame = frame.map(|frame| frame.parse()).transpose()?;
    context.phone().perform(&context.call, gesture, frame, context.view().width).await
}

#[derive(Deserialize, JsonSchema)]
pub struct Tap {
    x: f64,
    y: f64,
    /// For a long press, 600 or more
    #[schemars(range(max = 30_000))]
    hold_ms: Option<u64>,
    /// Move it onto the nearest control
    #[serde(default)]
    snap: bool,
    /// Of the screenshot that x and y are from; default: your last
    frame: Option<String>,
    then: Option<Then>,
}

impl Arguments for Tap {
    const TOOL: Definition = acting(
        "de_tap",
        "Tap at a point of the screenshot. For a labelled thing, prefer de_find_and_tap. \
         After an error, retry only if `effect` is none.",
    );

    async fn run(self, context: Context) -> Result<Reply> {
        let (at, hold) = (Point { x: self.x, y: self.y }, Duration::from_millis(self.hold_ms.unwrap_or(0)));
        let snapped = perform(&context, Gesture::Tap { at, hold, snap: self.snap }, self.frame).await?;
        acted(&context, if self.snap { json!({"snapped_to": snapped}) } else { json!({}) }, self.then).await
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Swipe {
    x1: f64,
    y1: f64,
    x2: f64,
    y2: f64,
    /// In seconds; default 0.2
    #[schemars(range(min = 0.001, max = 30))]
    duration: Option<f64>,
    /// Of the screenshot that the points are from; default: your last
    frame: Option<String>,
    then: Option<Then>,
}

impl Arguments for Swipe {
    const TOOL: Definition =
        acting("de_swipe", "Drag a finger between two points of the screenshot. To scroll down, swipe up.");

    async fn run(self, context: Context) -> Result<Reply> {
        let (from, to) = (Point { x: self.x1, y: self.y1 }, Point { x: self.x2, y: self.y2 });
        let duration = Duration::from_secs_f64(self.duration.unwrap_or(0.2));
        perform(&context, Gesture::Swipe { from, to, duration }, self.frame).await?;
        acted(&context, json!({}), self.then).await
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct PressKey {
    /// back, home, recent, enter, delete, menu, power, volume_up, tab, up, down… or an Android key code
    key: String,
    then: Option<Then>,
}

impl Arguments for PressKey {
    const TOOL: Definition = acting("de_press_key", "Press one key.");

    async fn run(self, context: Context) -> Result<Reply> {
        context.phone().press_key(&context.call, self.key.parse()?).await?;
        acted(&context, json!({}), self.then).await
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct FindAndTap {
    /// A label, resource id or ref
    #[schemars(length(min = 1, max = 1000))]
    target: String,
    #[serde(default)]
    by: By,
    /// Which of several candidates, from 0
    index: Option<usize>,
    then: Option<Then>,
}

impl Arguments for FindAndTap {
    const TOOL: Definition = acting(
        "de_find_and_tap",
        "Find something on the screen as it is now and tap it: exact before partial, the tree before OCR. \
         Several matches give `candidates` and no tap. With `then`, one call acts and sees.",
    );

    async fn run(self, context: Context) -> Result<Reply> {
        let query = Query::new(&self.target, self.by)?;
        let tapped = context.phone().find_and_tap(&context.call, query, self.index, context.view().width).await?;
        acted(&context, tapped, self.then).await
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct TapText {
    #[schemars(length(min = 1, max = 1000))]
    text: String,
    index: Option<usize>,
    then: Option<Then>,
}

impl Arguments for TapText {
    const TOOL: Definition = acting("de_tap_text", "de_find_and_tap for some visible text.");

    async fn run(self, context: Context) -> Result<Reply> {
        FindAndTap { target: self.text, by: By::Auto, index: self.index, then: self.then }.run(context).await
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct TapElement {
    by: By,
    #[schemars(length(min = 1, max = 1000))]
    value: String,
    index: Option<usize>,
    then: Option<Then>,
}

impl Arguments for TapElement {
    const TOOL: Definition = acting("de_tap_element", "de_find_and_tap by one attribute.");

    async fn run(self, context: Context) -> Result<Reply> {
        FindAndTap { target: self.value, by: self.by, index: self.index, then: self.then }.run(context).await
    }
}
