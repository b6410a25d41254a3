//! Any arguments that match any schema come back unchanged through both of the vendor's key rewrites.

use std::cell::RefCell;
use std::collections::BTreeMap;

use proptest::prelude::*;
use sandbox::underscoreize;

use super::check;
use crate::rig::*;

/// A schema together with one value that matches it.
#[derive(Clone, Debug)]
enum Shape {
    Scalar(&'static str, Value),
    /// Each property with whether the value has it.
    Object(BTreeMap<String, (Shape, bool)>),
    Array(Box<Shape>, usize),
    Nullable(Box<Shape>, bool),
    /// The value matches the second branch.
    Union(Box<Shape>, Box<Shape>),
    Reference(Box<Shape>),
    Map(BTreeMap<String, i64>),
    /// Refers to the root, and is null.
    Recursive,
}

fn key() -> impl Strategy<Value = String> {
    prop_oneof![
        4 => "[abAB12_]{1,5}",
        2 => "[aB1_\\-.$éÉ訂İΣß ]{0,4}",
        1 => prop::sample::select(super::key_rewrites::ROWS).prop_map(|row| row[0].to_owned()),
        1 => "type|properties|required|items|description|arguments|name".prop_map(String::from),
    ]
}

fn object_of(inner: impl Strategy<Value = Shape>) -> impl Strategy<Value = Shape> {
    prop::collection::btree_map(key(), (inner, prop::bool::weighted(0.8)), 1..4).prop_map(Shape::Object)
}

fn root() -> impl Strategy<Value = Shape> {
    let leaf = prop_oneof![
        12 => "[a-z_A\"{}]{0,6}".prop_map(|text| Shape::Scalar("string", json!(text))),
        12 => any::<i64>().prop_map(|number| Shape::Scalar("integer", json!(number))),
        1 => prop::collection::btree_map(key(), 0..9_i64, 0..3).prop_map(Shape::Map),
        1 => Just(Shape::Recursive),
    ];
    object_of(leaf.prop_recursive(4, 16, 3, |inner| {
        let boxed = || inner.clone().prop_map(Box::new);
        prop_oneof![
            3 => object_of(inner.clone()),
            1 => (boxed(), 0..3_usize).prop_map(|(items, count)| Shape::Array(items, count)),
            1 => (boxed(), prop::bool::weighted(0.2)).prop_map(|(inner, is_null)| Shape::Nullable(inner, is_null)),
            1 => (boxed(), boxed()).prop_map(|(other, matched)| Shape::Union(other, matched)),
            1 => boxed().prop_map(Shape::Reference),
        ]
    }))
}

impl Shape {
    fn schema(&self, definitions: &mut Vec<Value>) -> Value {
        match self {
            Self::Scalar(kind, _) => json!({"type": kind}),
            Self::Object(properties) => {
                let required: Vec<_> = properties.iter().filter(|(_, (_, given))| *given).map(|(key, _)| key).collect();
                let properties: Value =
                    properties.iter().map(|(key, (shape, _))| (key, shape.schema(definitions))).collect();
                json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
            }
            Self::Array(items, _) => json!({"type": "array", "items": items.schema(definitions), "maxItems": 2}),
            Self::Nullable(inner, _) => json!({"anyOf": [inner.schema(definitions), {"type": "null"}]}),
            Self::Union(other, matched) => json!({"anyOf": [other.schema(definitions), matched.schema(definitions)]}),
            Self::Reference(target) => {
                let schema = target.schema(definitions);
                definitions.push(schema);
                json!({"$ref": format!("#/$defs/SomeType{}", definitions.len() - 1)})
            }
            Self::Map(_) => json!({"type": "object", "additionalProperties": {"type": "integer"}}),
            Self::Recursive => json!({"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
        }
    }

    /// With `seen`, the schema in the direct form, keys are the ones that it shows at the same positions.
    fn value(&self, seen: Option<&Value>) -> Value {
        match self {
            Self::Scalar(_, value) => value.clone(),
            Self::Object(properties) => {
                let shown =
                    |at: usize| seen.map(|seen| seen["properties"].as_object().unwrap().iter().nth(at).unwrap());
                let given = properties.iter().enumerate().filter(|(_, (_, (_, given)))| *given);
                given
                    .map(|(at, (key, (shape, _)))| {
                        (shown(at).map_or(key, |(key, _)| key), shape.value(shown(at).map(|(_, schema)| schema)))
                    })
                    .collect()
            }
            Self::Array(items, count) => (0..*count).map(|_| items.value(seen.map(|seen| &seen["items"]))).collect(),
            Self::Nullable(_, true) | Self::Recursive => Value::Null,
            Self::Nullable(inner, false) | Self::Reference(inner) => inner.value(seen),
            Self::Union(_, matched) => matched.value(seen.map(|seen| &seen["any_of"][1])),
            Self::Map(entries) => json!(entries),
        }
    }
}

fn rewritten_inbound(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (underscoreize(key), rewritten_inbound(value))).collect()
        }
        Value::Array(items) => items.iter().map(rewritten_inbound).collect(),
        other => other.clone(),
    }
}

#[test]
fn arguments_survive_both_rewrites_in_every_form() {
    let forms = RefCell::new(BTreeMap::<&str, usize>::new());
    check(400, (root(), prop::bool::weighted(0.15)), async |rig, (shape, crowded)| {
        let mut definitions = Vec::new();
        let schema = shape.schema(&mut definitions);
        let definitions: Value =
            definitions.into_iter().enumerate().map(|(n, schema)| (format!("SomeType{n}"), schema)).collect();
        let tool = with(function("f", with(schema, json!({"$defs": definitions}))), json!({"strict": true}));
        let others = (0..if crowded { 20 } else { 0 }).map(|n| json!({"type": "function", "name": format!("t{n}")}));
        let request = json!({"input": "x", "store": false, "tools": others.chain([tool]).collect::<Value>()});

        // The model answers from the schema as it stands after the inbound rewrite. The sandbox does the outbound one.
        let notices = rig.turn(request.clone(), []).await.notices().to_owned();
        let arguments = shape.value(None);
        let sent = rig.sent()["clientTools"][0]["inputSchema"].take();
        let (form, beat) = if crowded {
            ("dispatched", call("call_listed_tool", json!({"name": "f", "arguments": arguments.to_string()})))
        } else if notices.contains("packed") {
            ("packed", call("f", json!({"arguments": arguments.to_string()})))
        } else {
            let seen = rewritten_inbound(&sent);
            let input = shape.value(Some(&seen));
            for schema in [&sent, &seen] {
                assert!(jsonschema::is_valid(schema, &input), "{input} does not match {schema}");
            }
            ("direct", call("f", input))
        };
        assert_eq!(rig.turn(request, [beat]).await.arguments(), arguments);
        *forms.borrow_mut().entry(form).or_default() += 1;
    });
    let forms = forms.into_inner();
    assert!(forms["direct"] > 300 && forms["packed"] > 80 && forms["dispatched"] > 80, "{forms:?}");
}
