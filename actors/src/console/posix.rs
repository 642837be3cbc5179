//! Puts any script into lines of printable ASCII that a POSIX shell's line editor takes as they are.

/// One word that stands for `script`.
pub fn quote(script: &str) -> String {
    let is_plain = |byte: &u8| matches!(byte, b' '..=b'~');
    if script.bytes().all(|byte| is_plain(&byte)) {
        // Its echo must not look like the stamp of a kernel message.
        let pieces = script.replace('\'', r"'\''");
        let pieces = pieces.split_inclusive('[').enumerate().map(|(index, piece)| {
            let like_a_stamp = index > 0 && piece.trim_start().starts_with(|first: char| first.is_ascii_digit());
            format!("{}{piece}", if like_a_stamp { "''" } else { "" })
        });
        return format!("'{}'", pieces.collect::<String>());
    }
    // A tab would be completed, and many editors mangle what is not ASCII. Some shells misread the rest within `$(…)`.
    let encode = |(index, byte): (usize, u8)| match byte {
        b'\n' => r"\n".into(),
        b'%' => "%%".into(),
        _ if is_plain(&byte) && !b"\\'![".contains(&byte) && (index, byte) != (0, b'-') => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"$(printf '{}')\"", script.bytes().enumerate().map(encode).collect::<String>())
}

/// Breaks a line that `quote` went into, with backslashes, into lines of at most `width`.
pub fn split(line: &str, width: usize) -> Vec<String> {
    let (mut lines, mut current) = (Vec::new(), String::new());
    let (mut quoted, mut previous) = (false, ' ');
    for character in line.chars() {
        let escaped = !quoted && previous == '\\';
        if current.len() + 4 > width && !escaped && (quoted || previous != '$') {
            let quote = if quoted { "'" } else { "" };
            lines.push(format!("{}{quote}\\", std::mem::replace(&mut current, quote.into())));
        }
        quoted ^= character == '\'' && !escaped;
        current.push(character);
        previous = if escaped { ' ' } else { character };
    }
    lines.push(current);
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 100, ..crate::seeded() })]
        #[test]
        fn a_real_shell_gets_the_script_back(script in "[ -~]{0,60}|([ -~\t\n温]|\\[ 1){0,60}x", width in 16..50usize) {
            let lines = split(&format!("printf %s {}", quote(&script)), width);
            prop_assert!(lines.iter().all(|line| line.len() <= width && line.bytes().all(|byte| matches!(byte, b' '..=b'~'))));
            let output = std::process::Command::new("sh").args(["-c", &lines.join("\n")]).output().unwrap();
            prop_assert_eq!(String::from_utf8(output.stdout).unwrap(), script);
        }
    }
}
