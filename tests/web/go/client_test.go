// connect-go, with the code that its own plugin generates, calls the server at $SHOP_URL in each of
// its modes. stock_clients_test.py runs this.
package shop

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"reflect"
	"strings"
	"testing"

	"connectrpc.com/connect"

	pb "shop/tests/web"
	"shop/tests/web/webconnect"
)

const binaryTag = "\x00\xff\r\n"

func expect(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}

func tagged(item *pb.Item) *connect.Request[pb.Item] {
	request := connect.NewRequest(item)
	request.Header().Set("X-Tag", "blue")
	request.Header().Set("X-Tag-Bin", connect.EncodeBinaryHeader([]byte(binaryTag)))
	return request
}

func expectTags(t *testing.T, header, trailer http.Header) {
	t.Helper()
	expect(t, header.Get("X-Tag"), "blue")
	expect(t, trailer.Get("X-Tag-Bin"), connect.EncodeBinaryHeader([]byte(binaryTag)))
}

func expectMissing(t *testing.T, err error) {
	t.Helper()
	var failure *connect.Error
	expect(t, errors.As(err, &failure), true)
	expect(t, failure.Code(), connect.CodeNotFound)
	expect(t, failure.Message(), "no \"café\"\n100%")
	expect(t, len(failure.Details()), 1)
	detail, err := failure.Details()[0].Value()
	expect(t, err, nil)
	expect(t, detail.(*pb.Item).ItemName, "missing")
	expectTags(t, failure.Meta(), failure.Meta())
}

func unary(t *testing.T, client webconnect.ShopClient, lookMethod string) {
	long := strings.Repeat("tea ", 100_000)
	response, err := client.Buy(t.Context(), tagged(&pb.Item{ItemName: long}))
	expect(t, err, nil)
	expect(t, response.Msg.ItemName == long, true)
	expectTags(t, response.Header(), response.Trailer())

	look := tagged(&pb.Item{ItemName: "a+b &c?"})
	response, err = client.Look(t.Context(), look)
	expect(t, err, nil)
	expect(t, response.Msg.ItemName, "a+b &c?")
	expect(t, look.HTTPMethod(), lookMethod)

	_, err = client.Buy(t.Context(), tagged(&pb.Item{ItemName: "missing"}))
	expectMissing(t, err)
}

func serverStream(t *testing.T, client webconnect.ShopClient) {
	for _, item := range []*pb.Item{{Count: 3}, {}, {ItemName: "missing", Count: 2}, {ItemName: "missing"}} {
		stream, err := client.List(t.Context(), tagged(item))
		expect(t, err, nil)
		count := int32(0)
		for stream.Receive() {
			count++
			expect(t, stream.Msg().Count, count)
		}
		expect(t, count, item.Count)
		if item.ItemName == "missing" {
			expectMissing(t, stream.Err())
		} else {
			expect(t, stream.Err(), nil)
			expectTags(t, stream.ResponseHeader(), stream.ResponseTrailer())
		}
	}
}

func clientStream(t *testing.T, client webconnect.ShopClient) {
	stream := client.Sum(t.Context())
	for count := range int32(5) {
		expect(t, stream.Send(&pb.Item{Count: count}), nil)
	}
	response, err := stream.CloseAndReceive()
	expect(t, err, nil)
	expect(t, response.Msg.Count, int32(10))
}

func bothWays(t *testing.T, client webconnect.ShopClient) {
	stream := client.Trade(t.Context())
	for count := range int32(3) {
		expect(t, stream.Send(&pb.Item{Count: count}), nil)
		item, err := stream.Receive()
		expect(t, err, nil)
		expect(t, item.Count, count)
	}
	expect(t, stream.CloseRequest(), nil)
	expect(t, stream.CloseResponse(), nil)
}

func TestEveryMode(t *testing.T) {
	for mode := range 16 {
		http2, web, json, gzip := mode&1 != 0, mode&2 != 0, mode&4 != 0, mode&8 != 0
		t.Run(fmt.Sprint("http2=", http2, ",web=", web, ",json=", json, ",gzip=", gzip), func(t *testing.T) {
			protocols := new(http.Protocols)
			protocols.SetHTTP1(!http2)
			protocols.SetUnencryptedHTTP2(http2)
			options, lookMethod := []connect.ClientOption{connect.WithHTTPGet()}, "GET"
			if web {
				options, lookMethod = []connect.ClientOption{connect.WithGRPCWeb()}, "POST"
			}
			if json {
				options = append(options, connect.WithProtoJSON())
			}
			if gzip {
				options = append(options, connect.WithSendGzip())
			}
			transport := &http.Client{Transport: &http.Transport{Protocols: protocols}}
			client := webconnect.NewShopClient(transport, os.Getenv("SHOP_URL"), options...)
			unary(t, client, lookMethod)
			serverStream(t, client)
			clientStream(t, client)
			if http2 {
				bothWays(t, client)
			}
		})
	}
}
