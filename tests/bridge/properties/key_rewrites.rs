//! The sandbox rewrites keys exactly as `djangorestframework-camel-case` 1.4.2 does.

use crate::rig::sandbox::{camelize, underscoreize};

#[test]
fn the_sandbox_agrees_with_the_library() {
    for [key, outbound, inbound] in ROWS {
        assert_eq!([camelize(key), underscoreize(key)], [*outbound, *inbound], "{key}");
    }
}

/// A key, and what that library makes of it on the way out and on the way in.
pub(super) const ROWS: &[[&str; 3]] = &[
    ["order", "order", "order"],
    ["orderid", "orderid", "orderid"],
    ["order_id", "orderId", "order_id"],
    ["orderId", "orderId", "order_id"],
    ["OrderId", "OrderId", "_order_id"],
    ["orderID", "orderID", "order_id"],
    ["ORDER_ID", "ORDER_ID", "order_id"],
    ["ID", "ID", "id"],
    ["URL", "URL", "url"],
    ["HTTPStatus", "HTTPStatus", "http_status"],
    ["userURL", "userURL", "user_url"],
    ["order_ID", "order_ID", "order_id"],
    ["max_output_tokens", "maxOutputTokens", "max_output_tokens"],
    ["a_b_c", "aBC", "a_b_c"],
    ["x_y_offset", "xYOffset", "x_y_offset"],
    ["is_a_test", "isATest", "is_a_test"],
    ["line1", "line1", "line_1"],
    ["line_1", "line1", "line_1"],
    ["line_1_text", "line1Text", "line_1_text"],
    ["sha256", "sha256", "sha_256"],
    ["utf8", "utf8", "utf_8"],
    ["s3key", "s3key", "s3key"],
    ["a1b", "a1b", "a1b"],
    ["a12b", "a12b", "a_12b"],
    ["v2_api", "v2Api", "v2_api"],
    ["top_10", "top10", "top_10"],
    ["3d", "3d", "3d"],
    ["123", "123", "123"],
    ["_private", "Private", "_private"],
    ["__proto__", "_Proto__", "__proto__"],
    ["trailing_", "trailing_", "trailing_"],
    ["double__under", "double_Under", "double__under"],
    ["_", "_", "_"],
    ["content-type", "content-type", "content-type"],
    ["X-Api-Key", "X-Api-Key", "x-_api-_key"],
    ["-A", "-A", "-a"],
    ["-i", "-i", "-i"],
    ["file.path", "file.path", "file.path"],
    ["$ref", "$ref", "$ref"],
    ["$defs", "$defs", "$defs"],
    ["訂單", "訂單", "訂單"],
    ["訂單_id", "訂單Id", "訂單_id"],
    ["訂單_編號", "訂單_編號", "訂單_編號"],
    ["café_name", "caféName", "café_name"],
    ["größe", "größe", "größe"],
    ["Émile", "Émile", "émile"],
    ["with_é", "with_é", "with_é"],
    ["additionalProperties", "additionalProperties", "additional_properties"],
    ["anyOf", "anyOf", "any_of"],
    ["oneOf", "oneOf", "one_of"],
    ["allOf", "allOf", "all_of"],
    ["minLength", "minLength", "min_length"],
    ["maxItems", "maxItems", "max_items"],
    ["exclusiveMinimum", "exclusiveMinimum", "exclusive_minimum"],
    ["patternProperties", "patternProperties", "pattern_properties"],
    ["inputSchema", "inputSchema", "input_schema"],
    ["isStreaming", "isStreaming", "is_streaming"],
    ["is_streaming", "isStreaming", "is_streaming"],
    ["two words", "two words", "two words"],
    ["", "", ""],
];
