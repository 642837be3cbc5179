//! Just enough of a shell's language for the simulated boards: quotes, variables, `$(…)`, comments and `;`.

use std::collections::HashMap;
use std::io;
use std::iter::Peekable;
use std::str::Chars;

/// Deeper nesting than this is a runaway.
const DEEPEST: usize = 16;

pub trait Machine {
    /// Runs one command, which adds what it prints to `output`. Returns its exit code, or `None` to leave the shell.
    fn execute(&mut self, words: &[&str], output: &mut String) -> io::Result<Option<u8>>;
}

#[derive(Default)]
pub struct Shell {
    pub variables: HashMap<String, String>,
    status: u8,
    depth: usize,
    pub left: bool,
}

/// Whether `script` ends inside quotes or after a backslash, so that another line must follow.
pub fn is_unfinished(script: &str) -> bool {
    shlex::split(script).is_none()
}

impl Shell {
    pub fn run(&mut self, machine: &mut impl Machine, script: &str, output: &mut String) -> io::Result<()> {
        self.depth += 1;
        let mut rest = script.chars().peekable();
        while rest.peek().is_some() && !self.left && self.depth < DEEPEST {
            let words = self.words(machine, &mut rest)?;
            let words: Vec<&str> = words.iter().map(String::as_str).collect();
            match words.strip_prefix(&["command"]).unwrap_or(&words) {
                [] => {}
                ["eval", script @ ..] => self.run(machine, &script.join(" "), output)?,
                ["setenv", name, value @ ..] => self.assign(name, &value.join(" ")),
                [word] | ["export", word] if let Some((name, value)) = word.split_once('=') => self.assign(name, value),
                words => match machine.execute(words, output)? {
                    Some(status) => self.status = status,
                    None => self.left = true,
                },
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn assign(&mut self, name: &str, value: &str) {
        if self.variables.len() < 256 {
            self.variables.insert(name.into(), value[..value.floor_char_boundary(4096)].into());
        }
        self.status = 0;
    }

    /// The words of the next command, expanded.
    fn words(&mut self, machine: &mut impl Machine, rest: &mut Peekable<Chars<'_>>) -> io::Result<Vec<String>> {
        let (mut words, mut word, mut quoted) = (Vec::new(), None::<String>, false);
        while let Some(character) = rest.next() {
            match character {
                ';' | '&' | '\n' if !quoted => break,
                ' ' | '\t' if !quoted => words.extend(word.take()),
                '#' if word.is_none() => while rest.next_if(|&next| next != '\n').is_some() {},
                '\'' if !quoted => word.get_or_insert_default().extend(rest.take_while(|&next| next != '\'')),
                '"' => (quoted, _) = (!quoted, word.get_or_insert_default()),
                '\\' => rest
                    .next()
                    .filter(|&next| next != '\n')
                    .into_iter()
                    .for_each(|next| word.get_or_insert_default().push(next)),
                '$' => word.get_or_insert_default().push_str(&self.expand(machine, rest)?),
                _ => word.get_or_insert_default().push(character),
            }
        }
        words.extend(word);
        Ok(words)
    }

    fn expand(&mut self, machine: &mut impl Machine, rest: &mut Peekable<Chars<'_>>) -> io::Result<String> {
        let name: String = match rest.next_if(|next| "?({".contains(*next)) {
            Some('?') => return Ok(self.status.to_string()),
            Some('(') => {
                let (mut quoted, mut output) = (false, String::new());
                let script: String = rest
                    .take_while(|&next| {
                        quoted ^= next == '\'';
                        quoted || next != ')'
                    })
                    .collect();
                self.run(machine, &script, &mut output)?;
                return Ok(output.trim_end_matches('\n').into());
            }
            Some(_) => rest.take_while(|&next| next != '}').collect(),
            None => std::iter::from_fn(|| rest.next_if(|&next| next.is_alphanumeric() || next == '_')).collect(),
        };
        Ok(self.variables.get(&name).cloned().unwrap_or_default())
    }
}

/// What `printf` prints for a format without arguments.
pub fn printf(format: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), format.as_bytes());
    while let Some(&first) = rest.first() {
        let (byte, length) = match rest {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => ((a & 7) << 6 | (b & 7) << 3 | c & 7, 4),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'\\', ..] | [b'%', b'%', ..] => (first, 2),
            _ => (first, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
    String::from_utf8_lossy(&bytes).into()
}
