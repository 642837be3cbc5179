//! What a terminal would show now. It is rendered only when asked for, because that is slow beside receiving.

use super::{Journal, TextStream};
use crate::error::{Error, Result};
use crate::text::Text;
use serde::Serialize;
use std::num::NonZeroU16;
use std::sync::Arc;

/// A full-screen program that has drawn more than this since it last drew everything shows with holes.
const REPLAYED: usize = 512 << 10;

#[derive(Serialize)]
pub struct Screen {
    pub lines: Vec<String>,
    pub cursor_row: u16,
    pub cursor_column: u16,
    /// What is in inverse video or on an odd background, which is how menus show their selection.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub highlighted: Vec<Highlight>,
    pub cursor: u64,
}

#[derive(Serialize)]
pub struct Highlight {
    row: u16,
    text: String,
}

pub async fn screen(journal: &Arc<Journal>, rows: NonZeroU16, columns: NonZeroU16) -> Result<Screen> {
    let head = journal.head();
    let (mut stream, mut bytes) =
        (TextStream::raw(journal, journal.bytes_before(head, REPLAYED).await?), Text::default());
    while stream.cursor() < head && stream.extend(&mut bytes).await? {}
    let render = move || {
        let mut terminal = vt100::Parser::new(rows, columns, 0);
        terminal.process(&bytes);
        let screen = terminal.screen();
        let lines = screen.rows(0, columns.get()).map(|line| line.trim_end().to_owned()).collect();
        let (cursor_row, cursor_column) = screen.cursor_position();
        Screen {
            lines,
            cursor_row,
            cursor_column,
            highlighted: highlights(screen, rows.get(), columns.get()),
            cursor: stream.cursor(),
        }
    };
    tokio::task::spawn_blocking(render).await.map_err(|_| Error::restarted())
}

fn highlights(screen: &vt100::Screen, rows: u16, columns: u16) -> Vec<Highlight> {
    let cells = |row| (0..columns).filter_map(move |column| screen.cell(row, column));
    let look = |cell: &vt100::Cell| {
        format!("{:?}", if cell.inverse() { (true, cell.fgcolor()) } else { (false, cell.bgcolor()) })
    };
    let mut letters = std::collections::BTreeMap::<String, usize>::new();
    (0..rows)
        .flat_map(cells)
        .filter(|cell| !cell.contents().trim().is_empty())
        .for_each(|cell| *letters.entry(look(cell)).or_default() += 1);
    let usual = letters.into_iter().max_by_key(|&(_, count)| count).map(|(look, _)| look);
    let of_row = |row| {
        let odd = cells(row).filter(|cell| Some(look(cell)) != usual);
        let text: String =
            odd.map(|cell| if cell.has_contents() { cell.contents().to_owned() } else { " ".into() }).collect();
        Highlight { row, text: text.trim().into() }
    };
    (0..rows).map(of_row).filter(|highlight| !highlight.text.is_empty()).collect()
}
