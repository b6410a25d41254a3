//! Images and files.

use base64::prelude::*;

use crate::rig::*;

const PIXELS: &[u8] = b"\x89PNG\r\n--not-a-boundary\r\n\0\xff";

fn image() -> Value {
    json!({"type": "input_image", "detail": "auto", "image_url": format!("data:image/png;base64,{}", BASE64_STANDARD.encode(PIXELS))})
}

fn message(parts: Value) -> Value {
    json!({"role": "user", "content": parts})
}

fn attached(rig: &Rig) -> Vec<String> {
    let attachments = rig.sent()["attachments"].as_array().cloned().unwrap_or_default();
    attachments
        .iter()
        .map(|file| format!("{} {}", file["type"].as_str().unwrap(), file["filename"].as_str().unwrap()))
        .collect()
}

#[tokio::test]
async fn each_content_is_uploaded_once_and_attached_only_where_it_is_new() {
    let rig = Rig::start().await;
    let report = json!({"type": "input_file", "filename": "C:\\docs\\年報 \"v2\".pdf", "file_data": BASE64_STANDARD.encode("%PDF")});
    let opening = message(json!([{"type": "input_text", "text": "Compare"}, image(), report, image()]));
    let first = rig.turn(json!({"input": [opening]}), [say("a")]).await;
    let uploads = rig.vendor.uploads();
    let outline: Vec<_> = uploads.iter().map(|upload| (upload.bytes.as_slice(), upload.presigned)).collect();
    assert_eq!(outline, [(PIXELS, true), (b"%PDF", false)]);
    assert!(uploads[0].filename.ends_with(".png"));
    assert_eq!(attached(&rig), [format!("image {}", uploads[0].filename), "other 年報 _v2_.pdf".to_owned()]);
    assert_eq!(rig.sent_text(), "Compare");

    let second = rig.turn(json!({"input": [opening, first.output()[0], user("More")]}), [say("b")]).await;
    assert_eq!((second.thread(), attached(&rig).len()), ("continued", 0));
    rig.turn(json!({"input": [message(json!([image()]))]}), []).await;
    assert_eq!((attached(&rig).len(), rig.vendor.uploads().len()), (1, 2));
    assert_has(&rig.sent_text(), "Attached: ");
}

#[tokio::test]
async fn a_deployment_with_one_upload_route_takes_documents_and_images_through_it() {
    let report = json!({"type": "input_file", "filename": "report.pdf", "file_data": BASE64_STANDARD.encode("%PDF")});
    let request = json!({"input": [message(json!([report, image()]))]});
    let routes = ["POST attachments-upload", "POST upload-presigned-url"];
    for (missing, is_presigned) in routes.into_iter().zip([true, false]) {
        for status in [404, 405] {
            let rig = Rig::start().await;
            rig.vendor.override_route(missing, status, json!({"detail": "No."}));
            rig.turn(request.clone(), [say("a")]).await;
            let uploads = rig.vendor.uploads();
            let outline: Vec<_> = uploads.iter().map(|upload| (upload.bytes.as_slice(), upload.presigned)).collect();
            assert_eq!(outline, [(b"%PDF".as_slice(), is_presigned), (PIXELS, is_presigned)]);
            assert_eq!(attached(&rig).len(), 2);
        }
    }

    let rig = Rig::start().await;
    rig.vendor.override_route(routes[0], 400, json!({"file": ["This file is damaged."]}));
    assert_has(rig.post(request.clone()).await.refused(400, "vendor_refused"), "damaged");
    assert_eq!(rig.vendor.requests(), routes[..1], "a refused file is not sent another way");

    for route in routes {
        rig.vendor.override_route(route, 404, json!({"detail": "No."}));
    }
    assert_has(rig.post(request).await.refused(502, "vendor_target_not_found"), "while uploading a file");
    assert_eq!(rig.vendor.requests()[1..], routes);
}

#[tokio::test]
async fn a_tool_output_can_carry_an_image() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": "x", "tools": [get_order()]}), [order_call()]).await;
    let result = with(output(first.call(), ""), json!({"output": [{"type": "input_text", "text": "Label:"}, image()]}));
    rig.turn(json!({"previous_response_id": first.id(), "input": [result]}), []).await;
    let filename = &rig.vendor.uploads()[0].filename;
    assert_eq!(rig.sent_text(), format!("{}\nAttached: \"{filename}\"", order_result("Label:")));
    assert_eq!(attached(&rig), [format!("image {filename}")]);
}

#[tokio::test]
async fn a_rebuild_uploads_again_what_the_vendor_lost() {
    let mut rig = Rig::start().await;
    let mut last = rig.turn(json!({"input": [message(json!([image()]))]}), [say("a")]).await;
    for (restart, uploads) in [(false, 2), (true, 3)] {
        rig.vendor.forget();
        if restart {
            rig.crash_and_restart(Setup::default());
        }
        last = rig.turn(json!({"previous_response_id": last.id(), "input": "y"}), [say("b")]).await;
        assert_eq!((last.thread(), attached(&rig).len(), rig.vendor.uploads().len()), ("rebuilt", 1, uploads));
        assert_eq!(rig.vendor.uploads().pop().unwrap().bytes, PIXELS);
    }
}

#[tokio::test]
async fn another_image_makes_another_history() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": [message(json!([image()]))]}), [say("a")]).await;
    let other = with(image(), json!({"image_url": "data:image/gif;base64,R0lG"}));
    assert_eq!(
        rig.turn(json!({"input": [message(json!([other])), first.output()[0], user("y")]}), []).await.thread(),
        "rebuilt"
    );
}

/// Serves one file at `/cat.jpg`, and a redirect to it anywhere else.
async fn file_host() -> String {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                head.push(stream.read_u8().await.unwrap().into());
            }
            let status =
                if head.starts_with("GET /cat.jpg") && !head.contains(sandbox::KEY) { "200 OK" } else { "302 Found" };
            let body = "meow".repeat(if head.contains("?large") { 100_000 } else { 1 });
            let length = body.len();
            let reply = format!(
                "HTTP/1.1 {status}\r\nlocation: /cat.jpg\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{body}"
            );
            stream.write_all(reply.as_bytes()).await.unwrap();
        }
    });
    address
}

#[tokio::test]
async fn urls_are_fetched_only_from_listed_hosts_and_never_through_a_redirect() {
    let host = file_host().await;
    let unlisted = Sandbox::start().await.unwrap();
    let rig = Rig::with(Setup { top: &format!("fetch_hosts = ['{host}']"), ..Setup::default() }).await;
    let ask = |url: String| json!({"input": [user("x"), message(json!([{"type": "input_image", "image_url": url}]))]});
    for query in ["", "?signature=1"] {
        rig.turn(ask(format!("http://{host}/cat.jpg{query}")), []).await;
        assert_eq!(attached(&rig), ["image cat.jpg"]);
    }
    assert_eq!(rig.vendor.uploads().iter().map(|upload| upload.bytes.as_slice()).collect::<Vec<_>>(), [b"meow"]);

    rig.post(ask(format!("http://{host}/moved"))).await.invalid("input", "302");
    for url in [format!("http://{}/a.png", unlisted.address()), format!("http://{host}@{}/a.png", unlisted.address())] {
        rig.post(ask(url)).await.invalid("input[1]", "fetch_hosts");
    }
    assert_eq!((unlisted.connections(), rig.vendor.messages().len()), (0, 2));
}

#[tokio::test]
async fn an_attachment_that_cannot_be_sent_is_refused_and_not_dropped() {
    let rig = Rig::start().await;
    for (part, field, words) in [
        (json!({"type": "input_image", "file_id": "file-1"}), "file_id", "no file has the id"),
        (json!({"type": "input_image"}), "image_url", "required"),
        (json!({"type": "input_image", "image_url": "data:image/png;base64,***"}), "image_url", "base64"),
        (json!({"type": "input_image", "image_url": "file:///picture.png"}), "image_url", "data URL"),
        (json!({"type": "input_file", "file_data": ""}), "file_data", "empty"),
    ] {
        rig.post(json!({"input": [message(json!([part]))]}))
            .await
            .invalid(&format!("input[0].content[0].{field}"), words);
    }
    rig.post(json!({"input": [{"role": "system", "content": [image()]}]}))
        .await
        .invalid("input[0].content", "user message");
    assert_eq!(rig.vendor.connections(), 0);
}

#[tokio::test]
async fn a_file_goes_under_the_name_that_its_own_sender_gave() {
    let rig = Rig::start().await;
    for filename in ["dismissal.bin", "b.pdf"] {
        let file = json!({"type": "input_file", "filename": filename, "file_data": "JVBERg=="});
        rig.turn(json!({"input": [message(json!([file]))]}), []).await;
        assert_eq!(attached(&rig), [format!("other {filename}")]);
    }
    assert_eq!(rig.vendor.uploads().iter().map(|upload| upload.presigned).collect::<Vec<_>>(), [true, false]);
}

#[tokio::test]
async fn a_url_that_has_expired_does_not_block_a_rebuild() {
    let host = file_host().await;
    let mut rig = Rig::with(Setup { top: &format!("fetch_hosts = ['{host}']"), ..Setup::default() }).await;
    let image = json!({"type": "input_image", "image_url": format!("http://{host}/cat.jpg")});
    let first = rig.turn(json!({"input": [message(json!([image]))]}), [say("a")]).await;
    rig.vendor.forget();
    rig.crash_and_restart(Setup::default());
    assert_eq!(rig.turn(json!({"previous_response_id": first.id(), "input": "y"}), []).await.thread(), "rebuilt");
    assert_eq!(rig.vendor.uploads()[1].bytes, b"meow");
}

#[tokio::test]
async fn a_file_that_every_turn_downloads_counts_once_toward_its_history() {
    let host = file_host().await;
    let top = format!("fetch_hosts = ['{host}']\nstore.max_size = '2MiB'");
    let rig = Rig::with(Setup { top: &top, kinds: true, ..Setup::default() }).await;
    let file = json!({"type": "input_file", "filename": "a.pdf", "file_url": format!("http://{host}/cat.jpg?large")});
    let mut last = rig.turn(json!({"model": "chat", "input": [message(json!([file]))]}), [say("a")]).await;
    for _ in 0..8 {
        last = rig.turn(json!({"model": "chat", "previous_response_id": last.id(), "input": "y"}), [say("a")]).await;
    }
    assert!(rig.last().body.to_string().len() > 400_000);
}
