//! Whether a console's echo shows that it has exactly the line that was typed.

/// `echo` is the clean text since `prompt`. A line editor may wrap the line, or draw it again after a carriage return.
pub fn is_echo_of(typed: &[u8], echo: &[u8], prompt: &[u8]) -> bool {
    let redrawn = echo.trim_ascii_end().rsplit(|&byte| byte == b'\n').next().and_then(|line| line.strip_prefix(prompt));
    (!prompt.is_empty() && redrawn == Some(typed.trim_ascii_end())) || is_wrapped(typed, echo)
}

/// To make a terminal wrap, readline prints one character too many and then returns over it: a space, or the next one.
fn is_wrapped(typed: &[u8], echo: &[u8]) -> bool {
    // How much of `typed` the rows so far may stand for.
    let mut ends = vec![0];
    let mut rows = echo.split(|&byte| byte == b'\n').peekable();
    while let Some(row) = rows.next() {
        let filler = row.split_last().filter(|_| rows.peek().is_some());
        let readings = |&start: &usize| {
            let rest = &typed[start..];
            let without = filler.filter(|&(&last, before)| rest.starts_with(if last == b' ' { before } else { row }));
            [rest.starts_with(row).then_some(start + row.len()), without.map(|(_, before)| start + before.len())]
        };
        ends = ends.iter().flat_map(readings).flatten().collect();
        ends.sort_unstable();
        ends.dedup();
    }
    ends.contains(&typed.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_exact_line_passes_however_it_is_drawn() {
        for (echo, exact) in [
            ("rm -r a/b", true),
            ("rm -r\n a/b", true),
            ("rm -r a \n/b", true),
            ("rm -r a/\n/b", true),
            ("rm -r a/b \n", true),
            ("\n# rm\n# rm -r a/b", true),
            ("rm -r a/", false),
            ("m -r a/b", false),
            ("rm -ra/b", false),
            ("rm -r a /b", false),
            ("rm -r a/bb", false),
            ("rm -r ax\n/b", false),
            ("\n# rm -r a/b\n# rm -r a/", false),
            ("", false),
        ] {
            assert_eq!(is_echo_of(b"rm -r a/b", echo.as_bytes(), b"# "), exact, "{echo:?}");
        }
    }
}
