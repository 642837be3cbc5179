//! `docs/tools.md`, made from the table.

use super::{Access, Tool};
use serde_json::Value;

pub fn reference() -> String {
    let intro =
        "# Tool reference\n\nMade by `dutbroker tools`. [Calls](calls.md) explains answers, cursors and `effect`.\n";
    super::all().iter().fold(intro.into(), |page, tool| page + &section(tool))
}

fn section(tool: &Tool) -> String {
    let access = match tool.access {
        Access::Administer => "An admin.".into(),
        Access::Read | Access::Note => "Any role.".into(),
        Access::ChangeWith(name) => format!("Any role; with `{name}`, an operator with write permission."),
        Access::Open => "An operator, with write permission unless the port is already open.".into(),
        Access::Delegate => "What its steps need.".into(),
        Access::Change | Access::Withdraw | Access::Arrange | Access::Launch => {
            "An operator with write permission.".into()
        }
    };
    let access = if tool.toolsets.is_empty() { format!("{access} It is not offered over MCP.") } else { access };
    let rows: String = tool.properties().map(|(name, schema)| row(tool, name, schema)).collect();
    let table = if rows.is_empty() {
        rows
    } else {
        format!("\n| argument | type | default | meaning |\n|---|---|---|---|\n{rows}")
    };
    format!("\n## {}\n\n{}\n\n{access}\n{table}", tool.name, tool.description)
}

fn row(tool: &Tool, name: &str, schema: &Value) -> String {
    let kind = match (schema["enum"].as_array(), schema.get("maximum")) {
        (Some(choices), _) => choices.iter().map(|choice| format!("`{choice}`")).collect::<Vec<_>>().join(", "),
        (_, Some(most)) => format!("{} to {most}", schema["minimum"]),
        _ => schema["type"].as_str().unwrap_or_default().into(),
    };
    let required =
        tool.schema.get("required").and_then(Value::as_array).is_some_and(|names| names.iter().any(|n| n == name));
    let default = schema
        .get("default")
        .map(|value| format!("`{value}`"))
        .unwrap_or(if required { "required" } else { "" }.into());
    format!(
        "| `{name}` | {kind} | {default} | {} |\n",
        schema["description"].as_str().unwrap_or_default().replace('|', "\\|")
    )
}
