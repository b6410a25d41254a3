//! The form in which vendors take an upload.

/// Returns the content type and the body of a form with these fields and then `file`. S3 ignores fields after that.
pub(in crate::vendors) fn form<'a>(
    fields: impl IntoIterator<Item = (&'a str, &'a str)>,
    filename: &str,
    media_type: &str,
    bytes: &[u8],
) -> (String, Vec<u8>) {
    let boundary = super::ids::random_hex();
    let opening = |name: &str| format!("--{boundary}\r\nContent-Disposition: form-data; name={name:?}");
    let mut head = String::new();
    for (name, value) in fields {
        head += &format!("{}\r\n\r\n{value}\r\n", opening(name));
    }
    head += &format!("{}; filename=\"{filename}\"\r\nContent-Type: {media_type}\r\n\r\n", opening("file"));
    let body = [head.as_bytes(), bytes, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
    (format!("multipart/form-data; boundary={boundary}"), body)
}
