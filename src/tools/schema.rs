//! A tool's input schema: small, because a model reads all of them before its first call.

use super::{Arguments, Place, Target};
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

pub fn of<A: Arguments>() -> Map<String, Value> {
    let generator = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true).into_generator();
    let mut own = generator.into_root_schema_for::<A>().to_value();
    trim(&mut own);
    let mut properties = Map::new();
    if let Some(key) = A::TOOL.target.key() {
        let description = match A::TOOL.target {
            Target::Phone => "Name or adb serial",
            Target::Board => "Name",
            _ => "Name or path",
        };
        properties.insert(key.into(), json!({"type": "string", "description": description}));
    }
    properties.extend(own["properties"].as_object().cloned().unwrap_or_default());
    if A::PLACE == Place::Host {
        properties.insert("host".into(), json!({"type": "string", "description": "Default: this one"}));
    }
    if A::TOOL.access.may_change() {
        let write_id =
            json!({"type": "string", "minLength": 1, "maxLength": 128, "description": "Random; makes a retry safe"});
        properties.extend([("write_id".into(), write_id), ("lease".into(), json!({"type": "string"}))]);
    }
    let mut schema = Map::from_iter([("type".into(), "object".into()), ("properties".into(), properties.into())]);
    schema.extend(own.get("required").map(|required| ("required".into(), required.clone())));
    schema.insert("additionalProperties".into(), false.into());
    schema
}

/// Leaves out what tells a model nothing. The gate takes `null` for an absent argument without the schema saying so.
fn trim(schema: &mut Value) {
    let Some(fields) = schema.as_object_mut() else { return };
    fields.retain(|key, value| key != "format" && (key != "default" || !(value.is_null() || *value == false)));
    if let Some(kind) = fields.get("type").and_then(Value::as_array).and_then(|kinds| kinds.first()).cloned() {
        fields.insert("type".into(), kind);
    }
    if let Some(choices) = fields.get_mut("enum").and_then(Value::as_array_mut) {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::String(description)) = fields.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    fields.get_mut("items").into_iter().for_each(trim);
    fields.get_mut("properties").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut).for_each(trim);
}
