//! What a console has printed since a point in an exchange, with the kernel's messages apart. It keeps head and tail.

use crate::text::Text;
use std::collections::VecDeque;

const KERNEL_LINES: usize = 100;
const KERNEL_BYTES: usize = 8 << 10;
/// Enough for the echo of any line.
const LEAST_KEPT: usize = 32 << 10;

pub struct Tap {
    /// All of it, or else its tail.
    pub text: Text,
    head: Option<Text>,
    dropped: usize,
    keep: usize,
    kernel: VecDeque<String>,
    kernel_dropped: usize,
}

/// A command's output within its limit.
#[derive(Default)]
pub struct Output {
    pub text: String,
    /// How many bytes were left out of the middle, and the cursor at which they begin.
    pub omitted: Option<(usize, u64)>,
}

impl Tap {
    pub fn new(keep: usize) -> Self {
        let keep = keep.max(LEAST_KEPT);
        Self { text: Text::default(), head: None, dropped: 0, keep, kernel: VecDeque::new(), kernel_dropped: 0 }
    }

    /// The kernel's messages stay.
    pub fn restart(&mut self) {
        (self.text, self.head, self.dropped) = (Text::default(), None, 0);
    }

    /// A place in `text` as one that stays valid when the front of `text` is dropped.
    pub fn position_of(&self, offset: usize) -> usize {
        self.dropped + offset
    }

    pub fn offset_of(&self, position: usize) -> usize {
        position.saturating_sub(self.dropped)
    }

    pub(super) fn trim(&mut self) {
        if self.text.len() > 4 * self.keep {
            self.head.get_or_insert_with(|| self.text.clone());
            let surplus = self.text.boundary(self.text.len() - 2 * self.keep);
            self.text.drop_front(surplus);
            self.dropped += surplus;
        }
    }

    pub(super) fn add_message(&mut self, message: String) {
        self.kernel.push_back(message);
        while self.kernel.len() > KERNEL_LINES || self.kernel.iter().map(String::len).sum::<usize>() > KERNEL_BYTES {
            self.kernel.pop_front();
            self.kernel_dropped += 1;
        }
    }

    /// The newest messages, and how many came before them.
    pub fn take_messages(&mut self) -> (Vec<String>, usize) {
        (self.kernel.drain(..).collect(), std::mem::take(&mut self.kernel_dropped))
    }

    /// From where `start` says in the whole text to `end` in `self.text`, in at most about `most` bytes.
    pub fn output(&self, start: impl FnOnce(&[u8]) -> usize, end: usize, most: usize) -> Output {
        let head = self.head.as_ref().unwrap_or(&self.text);
        let start = start(head).min(self.dropped + end);
        if self.dropped + end - start <= most {
            return Output { text: self.text.string(start..end).into(), omitted: None };
        }
        // Cut at line ends, if there are any near.
        let (front, back) = (head.boundary(start + most / 2), self.text.boundary_from(end - most / 2).min(end));
        let front = memchr::memrchr(b'\n', &head[start + most / 4..front.max(start + most / 4)])
            .map_or(front, |at| start + most / 4 + at + 1);
        let back = memchr::memchr(b'\n', &self.text[back..end.min(back + most / 4)]).map_or(back, |at| back + at + 1);
        let omitted = self.dropped + back - front;
        let text =
            format!("{}[… {omitted} bytes omitted …]\n{}", head.string(start..front), self.text.string(back..end));
        Output { text, omitted: Some((omitted, head.cursor_at(front.max(1)))) }
    }
}
