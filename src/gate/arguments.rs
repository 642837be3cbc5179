//! Checks a call's arguments against its tool's schema, and takes out those that the gate itself deals with.

use crate::tools::{Place, Tool};
use dutbroker_actors::call::Call;
use dutbroker_actors::error::{excerpt, nearest};
use dutbroker_actors::writes::Key;
use dutbroker_actors::{Code, Error, Result};
use serde_json::{Map, Value};

pub struct Checked {
    /// The arguments that are the tool's own.
    pub own: Map<String, Value>,
}

impl Checked {
    /// What a repeat of a call with a `write_id` must equal. How long its caller will wait is no part of that.
    pub fn digest(&self, tool: &Tool, call: &Call) -> Option<Key> {
        call.key.as_ref()?;
        let mut arguments = self.own.clone();
        arguments.remove("timeout_ms");
        arguments.retain(|name, value| tool.property(name).is_none_or(|schema| schema["default"] != *value));
        arguments.sort_keys();
        Some(Key::new(tool.name, &Value::Object(arguments).to_string()))
    }
}

fn refuse(message: String) -> Error {
    Code::InvalidParam.because(message)
}

pub fn check(tool: &Tool, arguments: Value) -> Result<Checked> {
    let mut own = match arguments {
        Value::Object(arguments) => arguments,
        Value::Null => Map::new(),
        _ => return Err(refuse("The arguments must be a JSON object.".into())),
    };
    // An agent that holds a lease tends to pass it to every call.
    own.retain(|name, _| name != "lease" || tool.property(name).is_some());
    for (name, value) in &mut own {
        let Some(schema) = tool.property(name) else { return Err(unknown(tool, name)) };
        check_value(name, value, schema)?;
    }
    own.retain(|_, value| !value.is_null());
    tool.target.key().or((tool.place == Place::Host).then_some("host")).and_then(|key| own.remove(key));
    if tool.access.may_change() {
        own.remove("write_id");
        own.remove("lease");
    }
    Ok(Checked { own })
}

fn unknown(tool: &Tool, name: &str) -> Error {
    let names: Vec<&str> = tool.properties().map(|(name, _)| name.as_str()).collect();
    let remedy = match nearest(name, names.iter().copied()) {
        Some(guess) => format!("Did you mean `{guess}`? It takes: {}.", names.join(", ")),
        None => "It takes none.".into(),
    };
    refuse(format!("{} has no argument `{}`. {remedy}", tool.name, excerpt(name)))
}

/// The message never quotes the value, which may be a secret.
fn check_value(name: &str, value: &mut Value, schema: &Value) -> Result<()> {
    let kind = schema["type"].as_str().unwrap_or_default();
    // JSON Schema counts 5.0 as an integer.
    if let Some(whole) = value.as_f64().filter(|number| kind == "integer" && value.is_f64() && number.fract() == 0.0) {
        *value = (whole as i64).into();
    }
    let (fits, size, bounds, unit) = match &*value {
        Value::Null => return Ok(()),
        Value::Bool(_) => (kind == "boolean", 0.0, ["", ""], ""),
        Value::Number(number) => {
            let fits = kind == "number" || (kind == "integer" && !number.is_f64());
            (fits, number.as_f64().unwrap_or_default(), ["minimum", "maximum"], "")
        }
        Value::String(text) => {
            (kind == "string", text.chars().count() as f64, ["minLength", "maxLength"], " characters")
        }
        Value::Array(items) => (kind == "array", items.len() as f64, ["minItems", "maxItems"], " items"),
        Value::Object(_) => (kind == "object", 0.0, ["", ""], ""),
    };
    let [least, most] = bounds.map(|bound| schema[bound].as_f64());
    let problem =
        match (least.filter(|&least| size < least), most.filter(|&most| size > most), schema["enum"].as_array()) {
            _ if !fits => format!("of type {kind}"),
            (Some(least), ..) => format!("at least {least}{unit}"),
            (_, Some(most), _) => format!("at most {most}{unit}"),
            (.., Some(choices)) if !choices.contains(value) => format!("one of {}", schema["enum"]),
            _ => return Ok(()),
        };
    Err(refuse(format!("`{name}` must be {problem}.")))
}
