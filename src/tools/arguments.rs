//! From a tool's type to the schema that the model sees, and from the model's text back.

use anyhow::{Context, ensure};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Value, json};

use crate::protocol::ToolSpec;

pub fn spec<T: JsonSchema>(name: &str) -> ToolSpec {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let generator = settings.with_transform(RecursiveTransform(simplify)).into_generator();
    let mut schema = generator.into_root_schema_for::<T>();
    let description = schema.remove("description");
    let description = description.as_ref().and_then(Value::as_str).unwrap_or_default().to_owned();
    ToolSpec { name: name.to_owned(), description, parameters: schema.to_value().into() }
}

/// Leaves the subset that every provider takes, which is also the smallest to send.
fn simplify(schema: &mut schemars::Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    let kept = ["type", "description", "properties", "required", "items", "enum"];
    schema.retain(|key, _| kept.contains(&key.as_str()));
    if let Some(Value::Array(types)) = schema.get("type") {
        schema["type"] = types.first().cloned().unwrap_or_default();
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}

/// Reads arguments as models really write them: with nulls for "unset", and quoted numbers.
pub fn parse(text: &str, schema: &Value) -> anyhow::Result<Value> {
    let mut arguments = match text.trim() {
        "" => json!({}),
        text => serde_json::from_str(text).context("they are not complete, valid JSON")?,
    };
    coerce(&mut arguments, schema);
    ensure!(arguments.is_object(), "they must be a JSON object");
    Ok(arguments)
}

fn coerce(value: &mut Value, schema: &Value) {
    match (&*value, schema["type"].as_str()) {
        (Value::String(text), Some("integer" | "number" | "boolean" | "array" | "object")) => {
            if let Ok(parsed) = serde_json::from_str(text) {
                *value = parsed;
            }
        }
        (Value::Number(number), Some("string")) => *value = number.to_string().into(),
        (Value::Number(number), Some("integer")) if number.is_f64() => {
            let whole = number.as_f64().filter(|number| number.fract() == 0.0);
            *value = whole.map_or(value.clone(), |number| (number as i64).into());
        }
        _ => {}
    }
    match value {
        Value::Object(fields) => {
            // In an MCP tool's arguments, a null can be meant.
            let is_unset = |name: &str| {
                let known = schema["properties"].as_object().filter(|known| !known.is_empty());
                known.is_some_and(|known| {
                    known.get(name).is_none_or(|it| it["type"].is_string() && it["type"] != "null")
                })
            };
            fields.retain(|name, field| !field.is_null() || !is_unset(name));
            for (name, field) in fields {
                coerce(field, &schema["properties"][name]);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| coerce(item, &schema["items"])),
        _ => {}
    }
}
