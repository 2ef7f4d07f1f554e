//! docs/schema.json, held against what each command prints.

mod outputs;

use std::collections::BTreeSet;

use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::{Value, json};

use crate::support::sandbox::profile;

fn published() -> Value {
    serde_json::from_str(include_str!("../../docs/schema.json")).unwrap()
}

/// The schema of this release alone: with no field and no named value beyond those that it lists.
fn closed() -> Value {
    let mut schema = published();
    visit(&mut schema, &mut |node| {
        // An object is closed where it is used, since a definition may be the base of a larger one.
        let fields = node.get_mut("properties").and_then(Value::as_object_mut);
        fields.into_iter().flat_map(|fields| fields.values_mut()).for_each(close);
        node.get_mut("items").into_iter().for_each(close);
        if let Some(names) = node["examples"].as_array() {
            node["enum"] = names.iter().cloned().chain([Value::Null]).collect();
        }
    });
    close(&mut schema);
    schema
}

fn close(node: &mut Value) {
    node["unevaluatedProperties"] = json!(false);
}

/// Every object in `value`, itself included.
fn visit(value: &mut Value, visitor: &mut impl FnMut(&mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| visit(item, visitor)),
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| visit(field, visitor));
            visitor(value);
        }
        _ => {}
    }
}

struct Validator(Schemas, SchemaIndex);

impl Validator {
    fn new(schema: Value) -> Self {
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        compiler.enable_format_assertions();
        compiler.add_resource("urn:profile", schema).unwrap();
        let index = compiler.compile("urn:profile", &mut schemas).unwrap();
        Self(schemas, index)
    }

    fn only(definition: &str, mut schema: Value) -> Self {
        let branch = json!({ "$ref": format!("#/$defs/{definition}") });
        let branches = schema["anyOf"].as_array_mut().unwrap();
        branches.retain(|one| *one == branch);
        Self::new(schema)
    }

    fn check(&self, output: &Value) -> Result<(), String> {
        self.0.validate(output, self.1).map_err(|error| format!("{error:#}"))
    }
}

#[test]
fn the_schema_holds_what_is_printed_and_nothing_else() {
    let mut unseen = BTreeSet::new();
    visit(&mut published(), &mut |node| {
        unseen.extend(node["properties"].as_object().into_iter().flat_map(|fields| fields.keys().cloned()));
    });
    for (definition, outputs) in outputs::by_definition() {
        let validator = Validator::only(definition, closed());
        for mut output in outputs {
            validator.check(&output).unwrap_or_else(|error| panic!("{output}\n\n{definition}: {error}"));
            visit(&mut output, &mut |object| unseen.retain(|name| object[name].is_null()));
        }
    }
    assert!(unseen.is_empty(), "no output gives these a value, so their types are unchecked: {unseen:?}");
}

#[test]
fn a_later_release_may_add_fields_and_names_but_not_remove_or_retype_a_field() {
    let report = profile("demo --format json").success().json();
    let (published, closed) = (Validator::new(published()), Validator::new(closed()));
    let is_accepted = |edit: &dyn Fn(&mut Value)| {
        let mut report = report.clone();
        edit(&mut report);
        [&published, &closed].map(|validator| validator.check(&report).is_ok())
    };
    assert_eq!(is_accepted(&|_| {}), [true, true]);
    for object in ["", "/measured", "/delta/forecast/itl_mean_s", "/replicas/0", "/server/max_num_seqs"] {
        let add = |report: &mut Value| report.pointer_mut(object).unwrap()["new"] = json!(1);
        assert_eq!(is_accepted(&add), [true, false], "{object}");
    }
    assert_eq!(is_accepted(&|report| report["capped_by"] = json!("new")), [true, false]);
    assert_eq!(is_accepted(&|report| report["measured"]["itl_mean_s"] = json!("15 ms")), [false, false]);
    assert_eq!(is_accepted(&|report| _ = report.as_object_mut().unwrap().remove("held")), [false, false]);
}

#[test]
fn every_field_is_described() {
    let schema = published();
    let definition = |field: &Value| schema.pointer(&field["$ref"].as_str()?[1..]);
    visit(&mut published(), &mut |node| {
        for (name, field) in node["properties"].as_object().into_iter().flatten() {
            let mut places = [Some(field), definition(field)].into_iter().flatten();
            assert!(places.any(|place| place["description"].is_string()), "{name}");
        }
    });
}

#[test]
fn the_causes_are_those_that_can_be_explained() {
    let refusal = profile("explain ?").exits(2).stderr;
    let (_, list) = refusal.split_once("possible values:").unwrap();
    let ids: Vec<_> = list.split(']').next().unwrap().split(',').map(str::trim).collect();
    assert_eq!(published()["$defs"]["cause_id"]["examples"], json!(ids));
}
