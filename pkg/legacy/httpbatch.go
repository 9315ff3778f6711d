package legacy

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/weirbridge/weir/pkg/worker"
)

// An httpBatchHandler sends and receives JSON arrays, whose items are matched by id.
type httpBatchHandler struct{ *httpHandler }

func (h httpBatchHandler) Handle(ctx context.Context, record worker.Record) ([]worker.Result, error) {
	return unwrapSingleReply(h.HandleBatch(ctx, []worker.Record{record}))
}

func (h httpBatchHandler) HandleBatch(ctx context.Context, records []worker.Record) ([]worker.Reply, error) {
	ids, batchKey := make([]string, len(records)), sha256.New()
	for i := range records {
		ids[i] = h.config.IdempotencyFormat.formatID(records[i].IdempotencyKey())
	}
	batchKey.Write([]byte(strings.Join(ids, "\n") + "\n"))
	payload := encodeBatchRequest(records, ids, h.config.OmitRecordHeaders)
	call := h.newCall(ctx, hex.EncodeToString(batchKey.Sum(nil)))
	var replies []worker.Reply
	err := call.run(ctx, nil, payload)
	if err == nil {
		if replies, err = call.parseBatchReplies(records, ids); err != nil {
			call.outcomeUnknown = true
		}
	}
	if err != nil {
		call.releaseConnection(err)
		return nil, call.annotateError(err)
	}
	var serviceError error
	for i, reply := range replies {
		if isServiceError(reply.Err) {
			serviceError = reply.Err
		}
		replies[i].Err = call.annotateError(reply.Err)
	}
	call.releaseConnection(serviceError)
	return replies, nil
}

// parseBatchReplies matches the response items in c.body to records by their ids.
func (c *httpCall) parseBatchReplies(records []worker.Record, ids []string) ([]worker.Reply, error) {
	replies := make([]worker.Reply, len(ids))
	if isAcknowledgement(c.status, c.body) {
		for i, record := range records {
			replies[i].Results = forwardTombstone(record, c.replyHeader)
		}
		return replies, nil
	}
	responseItems, err := decodeBatchResponse(c.body)
	if err != nil {
		return nil, fmt.Errorf(`%s, but the body is not a JSON array of {"id": ..., "value": ...}: %w`, formatStatusLine(c.status), err)
	}
	pendingIndexes := make(map[string]int, len(ids))
	for i, id := range ids {
		pendingIndexes[id] = i
	}
	for n, responseItem := range responseItems {
		i, ok := pendingIndexes[string(responseItem.ID)]
		if !ok {
			return nil, fmt.Errorf("%s, but the id of response item %d is missing, repeated or not in the request", formatStatusLine(c.status), n+1)
		}
		delete(pendingIndexes, ids[i])
		replies[i].Results, replies[i].Err = c.interpretResponseItem(records[i], responseItem)
	}
	for _, i := range pendingIndexes {
		replies[i].Err = worker.OutcomeUnknown(errors.New("the batch response has no item with this record's id"))
	}
	return replies, nil
}

func (c *httpCall) interpretResponseItem(record worker.Record, item batchResponseItem) ([]worker.Result, error) {
	status := cmp.Or(item.Status, http.StatusOK)
	switch {
	case c.handler.classifyStatus(status) != Done:
		return nil, c.newStatusError(status, "", item.Error)
	case item.Status == 0 && item.Error != "":
		return nil, errors.New("the batch response item has an error but no status")
	case !hasResult(status), status != http.StatusOK && len(item.ValueBase64) == 0 && (!item.HasValue || item.Value != nil && len(item.Value) == 0):
		return forwardTombstone(record, c.replyHeader), nil
	case item.ValueBase64 != nil:
		return []worker.Result{{Value: item.ValueBase64}}, nil
	case !item.HasValue:
		return nil, worker.OutcomeUnknown(errors.New(`the batch response item has no value; for no result, set "status": 204`))
	}
	return []worker.Result{{Value: item.Value}}, nil
}
