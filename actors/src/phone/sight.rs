//! Gets a phone's UI tree, by either way, and what a caller sees of the screen once it has settled.

use super::display::Display;
use super::layout::Layout;
use super::rect::Rect;
use super::tree::Tree;
use super::{Phone, Screenshot, ViewSettings};
use crate::call::Call;
use crate::error::{Code, Result};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// A stock dump waits 10 s for a quiet screen.
const DUMP_DEADLINE: Duration = Duration::from_secs(15);
pub const TREE_DEADLINE: Duration = Duration::from_secs(35);
const LARGEST_TREE: usize = 8 << 20;
/// Deep enough for web pages, which the usual 50 cuts off.
const DEPTH: u32 = 200;
/// How long the display's size is taken as known while the windows and the rotation stay the same.
const SAME_DISPLAY: Duration = Duration::from_secs(5);
/// An app needs a moment to begin reacting.
const REACTION: Duration = Duration::from_millis(150);
const LONGEST_SETTLING: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Trees {
    shared: super::shared::Shared<(Tree, Display)>,
    /// The phone runs one stock dump at a time.
    slot: tokio::sync::Mutex<()>,
    last: Mutex<Option<(Instant, Vec<Rect>, Display)>>,
}

/// The elements on a screen.
pub struct Sight(Layout);

impl Sight {
    pub fn shown(&self, as_json: bool, most: usize) -> Value {
        let (key, content, left_out) = if as_json {
            let (elements, left_out) = self.0.json(most);
            ("elements", elements.into(), left_out)
        } else {
            let (outline, left_out) = self.0.outline(most);
            ("outline", outline.into(), left_out)
        };
        let mut data = Value::from_iter([(key, content), ("frame", json!(self.0.frame))]);
        if left_out > 0 {
            (data["truncated"], data["left_out"]) = (true.into(), left_out.into());
            data["note"] = format!("Cut at MCP_UI_TREE_MAX, {most} bytes. de_find_and_tap searches all of it.").into();
        } else if self.0.listed().all(|element| self.0.labels(element).is_empty()) {
            data["note"] = "This app shows no labels to the tree. Use de_ocr or de_screenshot.".into();
        }
        data
    }
}

impl Phone {
    async fn stock_dump(&self) -> Result<Vec<u8>> {
        // To a terminal and not a file: a dump that fails exits with 0, and would leave the last one in its place.
        let dump = || {
            self.bounded(DUMP_DEADLINE, async {
                self.connect().await?.in_terminal("uiautomator dump /dev/tty", LARGEST_TREE).await
            })
        };
        let _slot = self.trees.slot.lock().await;
        let mut output = dump().await?;
        // A dump that was given up on may still be dying.
        if output.code == 137 {
            sleep(Duration::from_millis(300)).await;
            output = dump().await?;
        }
        if memchr::memmem::find(&output.stdout, b"<hierarchy").is_some() {
            return Ok(output.stdout);
        }
        let said = output.complaint();
        match () {
            _ if output.code == 137 || said.contains("already registered") => {
                Err(Code::DeviceBusy.because(super::agent::SLOT_TAKEN))
            }
            _ if said.contains("idle state") => Err(Code::DeviceError
                .because(
                    "The screen never became idle, as with an animation or a video, so stock Android gives no tree.",
                )
                .and("Use de_ocr or de_screenshot, or run `dutbroker setup uiautomator2`, whose trees do not wait.")
                .with("never_idle", true)),
            _ => Err(Code::DeviceError.because(format!("The phone gave no UI tree: {said}. Wake it, or call again."))),
        }
    }

    async fn dump(&self) -> Result<(Tree, Display)> {
        let xml = match self.agent_jar() {
            Some(_) => match self.ask_agent("dumpWindowHierarchy", json!([false, DEPTH])).await? {
                Value::String(xml) => xml.into(),
                _ => Vec::new(),
            },
            None => self.stock_dump().await?,
        };
        let tree = super::capture::off_thread(move || Tree::parse(&String::from_utf8_lossy(&xml))).await?;
        if tree.nodes.is_empty() {
            return Err(
                Code::DeviceError.because("The phone's UI tree is empty, as it is between two screens. Call again.")
            );
        }
        let (windows, last) = (tree.windows(), self.trees.last.lock().clone());
        let known = last.filter(|(at, same, display)| {
            at.elapsed() < SAME_DISPLAY && *same == windows && display.rotation == tree.rotation
        });
        if let Some((_, _, display)) = known {
            return Ok((tree, display));
        }
        let display = self.display().await?;
        if display.rotation != tree.rotation {
            return Err(Code::StaleFrame.because("The screen turned while its tree was read. Call again."));
        }
        *self.trees.last.lock() = Some((Instant::now(), windows, display.clone()));
        Ok((tree, display))
    }

    pub(super) async fn tree(&self) -> Result<Arc<(Tree, Display)>> {
        self.trees.shared.get(self.era(), self.dump()).await
    }

    pub(super) async fn layout(&self, width: u32) -> Result<Layout> {
        let seen = self.tree().await?;
        super::capture::off_thread(move || Ok(Layout::new(&seen.0, seen.1.frame(width)))).await
    }

    /// Returns whether two looks in a row agreed.
    async fn settle(&self, by_tree: bool) -> Result<bool> {
        sleep(REACTION).await;
        // A stock dump waits for quiet by itself.
        if by_tree && self.agent_jar().is_none() {
            return Ok(true);
        }
        let (until, mut last) = (Instant::now() + LONGEST_SETTLING, self.capture().await?);
        while Instant::now() < until {
            sleep(REACTION / 2).await;
            let now = self.capture().await?;
            if now.picture.pixels == std::mem::replace(&mut last, now.clone()).picture.pixels {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Waits for the screen to stop changing after an action, and says whether it did.
    pub async fn settled(&self, call: &Call, by_tree: bool) -> Result<bool> {
        self.look(call, TREE_DEADLINE, async move |phone| phone.settle(by_tree).await).await
    }

    pub async fn see(&self, call: &Call, view: ViewSettings) -> Result<Sight> {
        let layout = self.look(call, TREE_DEADLINE, async move |phone| phone.layout(view.width).await).await?;
        self.serve(call, layout.frame);
        Ok(Sight(layout))
    }

    /// A screenshot with the refs drawn on it.
    pub async fn annotated(&self, call: &Call, view: ViewSettings) -> Result<(Screenshot, Sight)> {
        let layout = self.see(call, view).await?.0;
        self.look(call, TREE_DEADLINE, async move |phone| {
            let capture = phone.capture().await?;
            layout.frame.check(&capture.display)?;
            super::capture::off_thread(move || Ok((capture.screenshot(view, Some(&layout))?, Sight(layout)))).await
        })
        .await
    }
}
