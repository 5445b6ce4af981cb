//! Holds a call and its answer against the OpenAPI document.
//!
//! Invariant: a schema keyword that is not understood fails the test instead of being passed over.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde_json::Value;

pub static DOCUMENT: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../src/http/openapi.json")).unwrap());

/// Every operation under `/api/v1`, as a method and a path.
pub fn operations() -> BTreeSet<(String, String)> {
    let paths = DOCUMENT["paths"].as_object().unwrap().iter();
    let paths = paths.filter(|(_, methods)| methods.get("servers").is_none());
    let operations = paths.flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(move |method| (method.to_uppercase(), path.clone()))
    });
    operations.collect()
}

#[track_caller]
pub fn check(method: &str, path: &str, body: Option<&Value>, status: u16, answer: &Value) {
    let (path, query) = path.split_once('?').unwrap_or((path, ""));
    let operation = &DOCUMENT["paths"][path][method.to_lowercase()];
    assert!(operation.is_object(), "{method} {path} is not in the document");
    let schema = |holder: &'static Value| &resolve(holder)["content"]["application/json"]["schema"];
    let conforms = |schema, value| {
        validate(schema, value).unwrap_or_else(|why| panic!("{method} {path}: {why} in {value}"))
    };
    if status >= 400 {
        return conforms(schema(&operation["responses"]["default"]), answer);
    }
    conforms(schema(&operation["responses"][status.to_string()]), answer);
    // What the service accepts must be in the document too.
    body.into_iter().for_each(|body| conforms(schema(&operation["requestBody"]), body));
    for (name, _) in query.split('&').filter_map(|pair| pair.split_once('=')) {
        let mut parameters = operation["parameters"].as_array().unwrap().iter().map(resolve);
        assert!(parameters.any(|it| it["name"] == name), "{path} does not document {name}");
    }
}

fn resolve(node: &Value) -> &Value {
    node["$ref"].as_str().map_or(node, |pointer| DOCUMENT.pointer(&pointer[1..]).unwrap())
}

pub fn validate(schema: &Value, value: &Value) -> Result<(), String> {
    let schema = resolve(schema).as_object().ok_or("there is no schema")?;
    for (keyword, rule) in schema {
        let list = || rule.as_array().map_or(std::slice::from_ref(rule), Vec::as_slice).iter();
        let length = value.as_array().map(|items| items.len() as u64);
        let holds = match keyword.as_str() {
            "description" | "default" | "additionalProperties" | "properties" => true,
            "type" => list().any(|name| has_type(value, name.as_str().unwrap())),
            "enum" => list().any(|allowed| allowed == value),
            "required" => list().all(|name| value.get(name.as_str().unwrap()).is_some()),
            "oneOf" => list().filter(|option| validate(option, value).is_ok()).count() == 1,
            "minimum" => value.as_f64() >= rule.as_f64(),
            "minItems" => length >= rule.as_u64(),
            "maxItems" => length <= rule.as_u64(),
            "items" => {
                value.as_array().into_iter().flatten().try_for_each(|it| validate(rule, it))?;
                true
            }
            unknown => panic!("the keyword {unknown} is not checked"),
        };
        if !holds {
            return Err(format!("{value} breaks {keyword}: {rule}"));
        }
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        let declared = schema.get("properties").and_then(|properties| properties.get(name));
        match declared.or(schema.get("additionalProperties")) {
            Some(Value::Bool(false)) => return Err(format!("{name} is not in the document")),
            Some(rule) => validate(rule, field).map_err(|why| format!("{name}: {why}"))?,
            None => {}
        }
    }
    Ok(())
}

fn has_type(value: &Value, name: &str) -> bool {
    match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(number) => name == "number" || (name == "integer" && !number.is_f64()),
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    }
}
